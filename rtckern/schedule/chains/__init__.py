"""Chains: stages that need each other's results only within a row, and so share one launch.

The fuser joins stages into one loop. Where none fits, as when a scan is read at other positions or
a row changes its length, a block instead runs the stages in turn on its own rows.
"""
