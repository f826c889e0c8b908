"""The functions that are timed, as their users would write them. Tests run them too.

A function whose first parameter is `m` gets a library there, under NumPy's names, so that every
library runs the same text. The others use NumPy itself.
"""
