"""The front door for agents: tools, the inbox, and adapters for hosts."""
