"""How a kernel is pickled, and how pickles of earlier releases are read."""
