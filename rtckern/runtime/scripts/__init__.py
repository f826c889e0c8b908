"""Run a Script. The host follows its steps, and each block is a call of a kernel."""
