"""The pipeline loop runs a tiled stage.

A tile moves along one axis, a *plane* at a time. Each thread keeps a *patch* of the last few planes
of every value that a stencil reads, and gets the points beside its patch from other threads.
"""
