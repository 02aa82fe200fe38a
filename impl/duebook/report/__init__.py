"""What a store holds, as people and programs read it."""
