"""JAX's arrays, and calls within its traces."""
