"""What each plugin computes, in plain Python: its fields, its shape rule and its launches. No TensorRT, no CUDA."""

from caffe_bridge_plugins.operations.base import DEFAULT_TACTIC, STANDARD_TACTIC, Operation
from caffe_bridge_plugins.operations.launch import Kernel
from caffe_bridge_plugins.operations.regions import PSROIPooling, ROIPooling
from caffe_bridge_plugins.operations.selection import SelectBoxes
from caffe_bridge_plugins.operations.sums import L2Norm, L2NormBackward, Reduction, ReductionBackward

__all__ = [
    "DEFAULT_TACTIC",
    "PLUGINS",
    "STANDARD_TACTIC",
    "L2Norm",
    "Operation",
    "PSROIPooling",
    "ROIPooling",
    "Reduction",
    "SelectBoxes",
    "all_kernels",
    "plugin_kernels",
]

PLUGINS: tuple[type[Operation], ...] = (L2Norm, Reduction, ROIPooling, PSROIPooling, SelectBoxes)


def plugin_kernels() -> list[Kernel]:
    """Every kernel that a plugin can launch, with any tactic."""
    return [kernel for kind in PLUGINS for kernel in kind.variants()]


def all_kernels() -> list[Kernel]:
    """Every kernel of the package: the plugins', and those of the backward passes."""
    return [*plugin_kernels(), *L2NormBackward.variants(), *ReductionBackward.variants()]
