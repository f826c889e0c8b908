"""The pipeline loop runs a tiled stage.

Each thread has a *patch* of every plane that its tile keeps, and gets the points beside its patch
from other threads.
"""
