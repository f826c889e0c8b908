"""Turn what users write, text or a function, into a graph without types."""
