"""Faults that serial steps cannot show: real processes, a disk that fails, and text that nobody planned for."""
