"""What an output holds, where no record says: in a file of format 1, or in another tool's."""

import onnx

from caffe_bridge.core.ports import Kind, Port

_MOVING_OPS = {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
# By the number of axes and the size of the last.
_BOX_TABLES: dict[tuple[int, int | str], Kind] = {(4, 7): "detections", (3, 6): "detections", (2, 5): "regions"}


def from_graph(graph: onnx.GraphProto, ports: tuple[Port, ...]) -> dict[str, Kind]:
    indices: set[str] = set()
    after_selection: set[str] = set()
    for node in graph.node:
        moved = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type in ("ArgMax", "ArgMin") or (node.op_type in _MOVING_OPS and indices.issuperset(moved)):
            indices.update(node.output)
        if node.op_type == "TopK":
            indices.update(node.output[1:])
        # An inlined function leaves its name in those of its nodes.
        is_selection = "SelectBoxes" in (node.op_type, *node.name.split("/"))
        if is_selection or after_selection.intersection(node.input):
            after_selection.update(node.output)
        if node.op_type in ("ROIPooling", "PSROIPooling", "MaxRoiPool", "Gemm", "Conv", "Softmax"):
            after_selection.difference_update(node.output)
    return {
        port.name: "indices" if port.name in indices else from_port(port, port.name in after_selection)
        for port in ports
    }


def from_port(port: Port, may_be_boxes: bool) -> Kind:
    if port.dtype.startswith("int"):
        return "indices"
    if may_be_boxes and port.shape:
        return _BOX_TABLES.get((len(port.shape), port.shape[-1]), "values")
    return "values"
