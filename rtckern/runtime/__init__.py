"""A call, from its arguments to its launches."""
