"""Lazy calls on Dask arrays."""
