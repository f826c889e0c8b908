"""Replay the trips of a loop that the host would drive, as a CUDA graph with a while node."""
