"""Judges of a run that call no rule of the model or the product, so they can find both wrong."""
