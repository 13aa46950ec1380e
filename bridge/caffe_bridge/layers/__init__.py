"""All that is needed to write a layer. See docs/adding-a-layer.md."""

from caffe_bridge.caffe.blocks import Filler
from caffe_bridge.caffe.fields import Fields, Ignored, SwitchedOff, UInt
from caffe_bridge.core.shapes import Shape, axis_index, fixed
from caffe_bridge.layers.base import Elementwise, Layer, WeightSpec
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.python import PythonLayer
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import Refusal

__all__ = [
    "Elementwise",
    "Fields",
    "Filler",
    "Graph",
    "Ignored",
    "Layer",
    "PythonLayer",
    "Refusal",
    "Shape",
    "SwitchedOff",
    "UInt",
    "Value",
    "WeightSpec",
    "axis_index",
    "fixed",
    "register",
]
