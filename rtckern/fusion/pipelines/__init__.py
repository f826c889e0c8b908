"""Find the stencils that feed each other, and run them a tile at a time.

Such a run of stencils is a *pipeline*. Its values stay in a tile with a halo, and reach memory only
between its *passes*.
"""
