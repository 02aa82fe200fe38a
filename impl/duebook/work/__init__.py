"""The ways in which a fire acts: a job, a task or a prompt."""
