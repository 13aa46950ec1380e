"""NumPy, onnxruntime and TensorRT behind one interface."""
