"""Look at a call without making it."""
