"""What `doctor` looks at: the installation, the kernels on the GPU, and small engines."""
