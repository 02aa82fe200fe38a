"""The Python front door. The command line, the agent tools and the page are built on it."""
