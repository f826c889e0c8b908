"""Matrix products, solvers, decompositions and Fourier transforms.

All are written in the two primitives of `primitives.py`: a contraction, and a call of a routine.
"""
