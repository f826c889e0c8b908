"""torch's tensors, its autograd, and calls within its graphs."""
