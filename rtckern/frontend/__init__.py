"""From what users write, text or a function, to a graph without types."""
