"""Reverse-mode gradients of a nest, as a nest that runs forwards and then backwards."""
