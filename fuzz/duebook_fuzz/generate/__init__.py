"""Makes the moves of a run: a simulated machine with its clocks, processes and users, all from one seed."""
