"""The way in for every call, and the fast path for one that repeats another."""
