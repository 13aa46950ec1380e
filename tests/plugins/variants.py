"""Every kernel that the package can launch."""

from caffe_bridge_plugins.operations import geometry, regions, selection

ALL_KERNELS = [*geometry.variants(), regions.ROI_POOL, regions.PS_ROI_POOL, selection.SUPPRESS, selection.MERGE]
