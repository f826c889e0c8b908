"""Call a fused function: find the capture that fits the call, and run a graph or a script."""
