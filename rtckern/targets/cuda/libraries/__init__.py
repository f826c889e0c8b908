"""The routines on a GPU, where cuBLAS, cuFFT and cuSOLVER run them through nvmath's bindings."""
