"""The CPU target: the same kernels, built as shared libraries."""
