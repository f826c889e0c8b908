"""Write a script's loop as a nest of statements on single elements."""
