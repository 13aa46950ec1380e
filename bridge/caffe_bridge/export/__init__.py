"""From a Net to an ONNX file."""
