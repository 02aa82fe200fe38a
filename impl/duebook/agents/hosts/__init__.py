"""Adapters that bring prompts into agent hosts. Nothing is imported here, so that a hook starts fast."""
