"""Ways to look at a call without making it, and the command line."""
