"""Decides which ops become plugins, and rewrites the graph so that TensorRT has no choice left to make.

Its own preference between a function and a plugin changes with its version, and it falls back in silence.
"""

from collections import Counter, defaultdict
from typing import Literal

import onnx

from caffe_bridge.artifacts import custom_ops
from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.support.errors import BridgeError, quoted
from caffe_bridge_plugins.operations import PLUGINS, ROIPooling

Plugins = Literal["needed", "all", "none"]

_HAVE_PLUGINS = {plugin.__name__ for plugin in PLUGINS}
# TensorRT has no MaxRoiPool, which is this op's function.
_NEED_PLUGINS = {ROIPooling.__name__}
# The two of Caffe's operations that TensorRT's reduce layer lacks, by their numbers in Caffe.
_REDUCTIONS = {"ReduceL1": 2, "ReduceSumSquare": 3}


def label(node: onnx.NodeProto) -> str:
    return (
        node.doc_string
        if node.doc_string.startswith(("layer ", "the pre"))
        else f"node {quoted(node.name)} ({node.op_type})"
    )


def rewrite(file: OnnxFile, plugins: Plugins) -> Counter[str]:
    """Changes the file's model in memory, and gives the plugin nodes that it then has."""
    model = file.model
    if plugins == "none":
        needy = [
            node for node in model.graph.node if node.domain == custom_ops.DOMAIN and node.op_type in _NEED_PLUGINS
        ]
        if needy:
            remedy = "TensorRT can build this only with our plugin; use --plugins needed, or cut the net before it"
            raise BridgeError(*(f"{file.path}: {label(node)}: {remedy}" for node in needy))
    if plugins == "all":
        _fuse_reductions(model)
    custom_ops.resolve(model, keep=_HAVE_PLUGINS if plugins == "all" else _NEED_PLUGINS)
    return Counter(node.op_type for node in model.graph.node if node.domain == custom_ops.DOMAIN)


def _fuse_reductions(model: onnx.ModelProto) -> None:
    """ReduceL1 or ReduceSumSquare over the last axes, and a Mul by a scalar after it, become one Reduction."""
    graph = model.graph
    ranks = {
        value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.input, *graph.value_info, *graph.output)
    }
    scalars = {each.name: each for each in graph.initializer if not each.dims and each.data_location != each.EXTERNAL}
    outputs = {output.name for output in graph.output}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    absorbed = []
    for node in graph.node:
        if node.domain or node.op_type not in _REDUCTIONS:
            continue
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        axes = attributes.get("axes")
        if not axes or attributes.get("keepdims", 1) or axes != list(range(axes[0], ranks.get(node.input[0], 0))):
            continue
        coeff, after = 1.0, readers[node.output[0]]
        if (
            len(after) == 1
            and after[0].op_type == "Mul"
            and after[0].input[1] in scalars
            and node.output[0] not in outputs
        ):
            coeff = float(onnx.numpy_helper.to_array(scalars[after[0].input[1]]))
            node.output[0] = after[0].output[0]
            absorbed.append(after[0])
        fields = {
            "operation": _REDUCTIONS[node.op_type],
            "axis": axes[0],
            "coeff": coeff,
            **custom_ops.PLUGIN_ATTRIBUTES,
        }
        node.op_type, node.domain = "Reduction", custom_ops.DOMAIN
        del node.attribute[:]
        node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in fields.items())
        if all(opset.domain != custom_ops.DOMAIN for opset in model.opset_import):
            model.opset_import.add(domain=custom_ops.DOMAIN, version=1)
    for node in absorbed:
        graph.node.remove(node)
