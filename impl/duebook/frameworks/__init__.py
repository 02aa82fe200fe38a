"""Duebook inside other frameworks: an event loop, and pytest."""
