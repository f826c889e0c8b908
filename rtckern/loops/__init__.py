"""From a script's loop to one kernel: build its nest, rearrange that, and share it among threads."""
