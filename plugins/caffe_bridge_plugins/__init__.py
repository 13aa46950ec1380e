"""TensorRT plugins and CUDA kernels for the ops that caffe-bridge emits.

Importing this package loads neither TensorRT, CUDA nor pycuda.
"""

from caffe_bridge_plugins.cuda.functions import l2norm, l2norm_backward, reduction, reduction_backward
from caffe_bridge_plugins.errors import PluginError
from caffe_bridge_plugins.tensorrt.registry import register

__all__ = ["PluginError", "l2norm", "l2norm_backward", "reduction", "reduction_backward", "register"]
