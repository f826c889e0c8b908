"""Pickle kernels, and read the pickles of earlier releases."""
