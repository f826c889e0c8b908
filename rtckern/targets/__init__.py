"""Targets compile and run kernels, on CUDA GPUs and on the CPU. They know nothing of ops."""
