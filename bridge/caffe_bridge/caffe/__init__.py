"""Caffe's file formats. Nothing here knows of layers or of ONNX."""
