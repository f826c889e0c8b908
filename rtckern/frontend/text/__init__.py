"""Expression text: its syntax, its names, and reading it into nodes or tracers."""
