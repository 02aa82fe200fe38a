"""The real worker, inbox and store together, on simulated time and from a seed."""
