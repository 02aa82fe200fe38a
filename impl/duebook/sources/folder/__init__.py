"""A folder of `tasks/` and `cron/` as tasks and plans."""
