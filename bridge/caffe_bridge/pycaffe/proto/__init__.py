"""As `caffe.proto`."""

from caffe_bridge.pycaffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
