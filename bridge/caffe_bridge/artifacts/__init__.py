"""What we store: ONNX files, both records and the custom ops' definitions."""
