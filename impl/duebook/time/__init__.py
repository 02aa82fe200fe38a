"""Instants, zones, durations, cron rules and the clock."""
