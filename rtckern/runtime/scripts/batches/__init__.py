"""Take several trips of a time loop as one graph, so that its stencils can share their passes.

Such a run of trips is a *batch*. The host follows the trips as usual, but only notes their blocks.
"""
