"""Every kernel that the package can launch."""

from caffe_bridge_plugins.operations import all_kernels

ALL_KERNELS = all_kernels()
