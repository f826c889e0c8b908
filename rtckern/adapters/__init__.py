"""Any library's arrays as addresses and specs."""
