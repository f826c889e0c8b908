"""Formulas of the kinds that model libraries and scientific ones compute, in two halves.

Schedules may be tuned on `tuned`. `held_out` shows how that carries over to other people's code, so
a formula that has been studied for its speed moves to `tuned`, and a new one takes its place.
"""
