"""A loop nest: statements on single elements, in the loops and branches that order them.

One of a script's loops becomes such a nest, and the nest becomes one kernel. A value is a node, as
in a graph, whose leaves are elements of arrays, integers, constants and launch arguments.
"""
