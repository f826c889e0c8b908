"""Sorts, selections and quantiles, as Python functions of other ops.

`sorts.py` and `quantiles.py` have what users call, written in the primitives `sorted_values` and
`sorted_positions`. Later, `transforms/sorting/` replaces those by one of the ways in `merging.py`,
`positions.py` and `ranks.py`, which work along the last axis.
"""
