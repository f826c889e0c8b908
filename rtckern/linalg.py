"""`norm`, under NumPy's name for it."""

from rtckern.functions import norm

__all__ = ["norm"]
