"""Repeat a script's launches: a whole call by the fast path, and a loop's trips by a graph."""
