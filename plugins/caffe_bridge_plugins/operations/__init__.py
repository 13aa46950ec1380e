"""What each plugin computes, in plain Python: its fields, its shape rule and its launches. No TensorRT, no CUDA."""

from caffe_bridge_plugins.operations.base import Operation
from caffe_bridge_plugins.operations.regions import PSROIPooling, ROIPooling
from caffe_bridge_plugins.operations.selection import SelectBoxes
from caffe_bridge_plugins.operations.sums import L2Norm, Reduction

__all__ = ["PLUGINS", "L2Norm", "Operation", "PSROIPooling", "ROIPooling", "Reduction", "SelectBoxes"]

PLUGINS: tuple[type[Operation], ...] = (L2Norm, Reduction, ROIPooling, PSROIPooling, SelectBoxes)
