"""The disk cache of compiled kernels."""

from rtckern.cache.store import clear, info

__all__ = ["clear", "info"]
