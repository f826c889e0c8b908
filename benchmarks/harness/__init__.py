"""Check and time the cases of any table, and report the figures."""
