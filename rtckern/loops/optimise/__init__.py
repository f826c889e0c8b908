"""Find the parallel work in a nest, and bring it to the outside."""
