"""Describe what a tile of the pipeline loop keeps, whatever its size.

A tile moves along one axis, a *plane* at a time. It keeps a *window* of the last few planes of
every value that a stencil reads.
"""
