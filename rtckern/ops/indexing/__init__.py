"""Ops that need sizes: views, gathers, writes, new arrays, and what is written in those.

Each is a Python function of arrays whose sizes are known, written in the five primitives of
`movement.py`. Its arguments may nest, as a key or a list of arrays does.
"""
