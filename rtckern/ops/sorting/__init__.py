"""Sorts, selections and quantiles. Each is a Python function of the two primitives `sorted_values`
and `sorted_positions`, whose way to run is chosen later, by `transforms/sorting/`."""
