"""Where kernels are compiled and run: CUDA GPUs, and the CPU. Targets know nothing of ops."""
