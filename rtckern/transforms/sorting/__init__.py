"""The ways to run a sort. All are written in other ops, around the sort of a row on the chip.

Apart from `choose.py`, these modules work along the last axis.
"""
