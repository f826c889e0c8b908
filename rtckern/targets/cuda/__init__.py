"""The CUDA target. Its libraries load on first use, never on import."""
