"""`layer-device-precision`, which pins layers to a precision and a device by TensorRT's names for them."""

import re
from typing import NamedTuple

import onnx

from caffe_bridge.serve.deepstream.config import Config
from caffe_bridge.serve.deepstream.edits import Edits
from caffe_bridge.support.errors import BridgeError, listed, quoted

_KEY = "layer-device-precision"
# These change a type or work out a shape, and so cannot be given a precision.
_PLUMBING = "Cast Concat Constant DequantizeLinear Flatten Gather QuantizeLinear Reshape Shape Slice Unsqueeze".split()


class Pin(NamedTuple):
    """One item of the key."""

    layer: str
    precision: str
    device: str


def pins(config: Config) -> list[Pin]:
    """The key's items. Raises a BridgeError for one that nvinfer would refuse."""
    items = config.strings(_KEY)
    for item in items:
        if item.count(":") < 2:
            raise BridgeError(f"{config.place(_KEY)} takes items of layer:precision:device, not {quoted(item)}")
    return [Pin(*item.rsplit(":", 2)) for item in items]


def rename(graph: onnx.GraphProto, edits: Edits) -> None:
    """TensorRT now names its layers after the ONNX nodes, and one Caffe layer may have become several."""
    old = pins(edits.config)
    nodes = {pin.layer: _nodes_of(pin.layer, graph) for pin in old}
    if lost := [layer for layer, names in nodes.items() if not names]:
        edits.warn(
            _KEY,
            f"the ONNX file has no node for {listed(lost)}, so nvinfer will pass over that; a layer may have been "
            "folded into the one before it",
        )
    new = [pin._replace(layer=name) for pin in old for name in nodes[pin.layer] or [pin.layer]]
    if new != old:
        edits.set_items(_KEY, [":".join(pin) for pin in new], "These are the same layers' names in the ONNX file.")


def _nodes_of(layer: str, graph: onnx.GraphProto) -> list[str]:
    """A layer's only node has its name. Of several, each has its op after that, and only the arithmetic counts."""
    if any(node.name == layer for node in graph.node):
        return [layer]
    computing = [node for node in graph.node if node.op_type not in _PLUMBING]
    return [
        node.name for node in computing if re.fullmatch(re.escape(f"{layer}/{node.op_type}") + r"(_\d+)?", node.name)
    ]
