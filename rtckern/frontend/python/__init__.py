"""Trace Python as it is written: its control flow, its builtins, and the state that it reads."""
