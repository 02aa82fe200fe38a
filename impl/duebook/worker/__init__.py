"""The loop that makes, claims and settles fires, and the threads that run them."""
