"""The page, and the listener for metrics. Both stay on loopback."""
