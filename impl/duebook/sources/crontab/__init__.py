"""A crontab as plans."""
