"""Moves a configuration of DeepStream's nvinfer from a Caffe model to an ONNX file. See docs/deepstream.md."""
