"""The graph that every pass reads and writes, and the stages that it is cut into."""
