"""Files that declare schedules."""
