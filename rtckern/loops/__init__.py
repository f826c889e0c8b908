"""From a script's loop to one kernel: build its nest, rearrange it, and share it among threads."""
