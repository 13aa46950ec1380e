"""Compiling and launching the kernels: NVRTC, the driver and pycuda. No TensorRT."""
