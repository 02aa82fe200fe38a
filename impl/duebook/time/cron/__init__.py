"""Cron expressions: their syntax, and the instants that they yield."""
