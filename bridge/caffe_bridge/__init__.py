"""Take Caffe models to ONNX and TensorRT, and prove the numbers."""
