"""Ways to spoil a converted file by hand, and to verify what is left."""

import numpy as np
import onnx
from onnx import numpy_helper

import caffe_bridge
from tests.nets import ROOT, inputs, layer

BALLS = ROOT / "models/balls/balls.prototxt", ROOT / "models/balls/balls.caffemodel"
PICTURES = ROOT / "models/digits/pictures"


def detector(nms="nms_threshold: 0.3 top_k: 100", fields="keep_top_k: 50 confidence_threshold: 0.2", priors=120):
    """A detector whose scores are near 0.01 on any input, so that it never finds a box."""
    text = inputs(loc=(1, 4 * priors), x=(1, 3 * priors), priors=(1, 2, 4 * priors)) + layer("Sigmoid", "x", "s")
    text += layer("Power", "s", "conf", "power_param { scale: 0.02 }")
    block = f"detection_output_param {{ num_classes: 3 nms_param {{ {nms} }} {fields} }}"
    return text + layer("DetectionOutput", "loc conf priors", "y", block)


def node_of(model, op_type, number=0):
    return [node for node in model.graph.node if node.op_type == op_type][number]


def set_attribute(model, op_type, **attributes):
    for each in node_of(model, op_type).attribute:
        if each.name in attributes:
            each.CopyFrom(onnx.helper.make_attribute(each.name, attributes[each.name]))
    onnx.save(model, "net.onnx")


def set_values(model, name, index, change):
    """Changes some values of a stored tensor, which keeps its type."""
    [tensor] = [each for each in model.graph.initializer if each.name == name]
    values = numpy_helper.to_array(tensor).copy()
    values[index] = change(values[index].astype(np.float64))
    tensor.CopyFrom(numpy_helper.from_array(values, name))
    onnx.save(model, "net.onnx")


def verified(*files, **arguments):
    return caffe_bridge.verify(*files or ["net.prototxt"], onnx="net.onnx", **arguments)


def failing_sides(result):
    return {each.sides for each in result.comparisons if not each.passed}
