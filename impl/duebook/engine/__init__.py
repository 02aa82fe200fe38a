"""The public operations, one transaction each."""
