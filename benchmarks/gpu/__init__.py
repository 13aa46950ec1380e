"""The GPU benchmark: `python -m benchmarks.gpu`. docs/kernels.md gives its method and targets."""
