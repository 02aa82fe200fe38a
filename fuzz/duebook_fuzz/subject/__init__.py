"""The product as the subject of a run: commands go in as JSON, and its whole store comes out as JSON."""
