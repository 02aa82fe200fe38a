"""Records and transitions. Nothing here reads a clock or knows SQL; rule numbers are those of model/SPEC.md."""
