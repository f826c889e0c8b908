"""Arrays: rtckern's own, and an adapter for each other library's."""
