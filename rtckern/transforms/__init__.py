"""Graph-to-graph passes: type inference, differentiation, batching and lowering."""
