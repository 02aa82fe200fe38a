"""Exhaustive search of the model over small worlds."""
