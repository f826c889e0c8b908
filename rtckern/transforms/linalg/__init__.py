"""Choose how each contraction and routine runs: as generated code, or as a call of a library."""
