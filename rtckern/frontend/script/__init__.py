"""Build a Script while a function is traced."""
