"""A call, from its arguments to its launches: where the pure half meets the targets."""
