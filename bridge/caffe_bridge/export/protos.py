"""Names a lowered graph's values and nodes, and makes its ONNX model, all but the weights."""

from collections import Counter
from collections.abc import Iterable

import onnx

from caffe_bridge.artifacts import custom_ops
from caffe_bridge.core.shapes import Varying
from caffe_bridge.export.builder import Op, tensor_type
from caffe_bridge.export.lowering import Lowered
from caffe_bridge.layers.graph import Value


class _Unique:
    def __init__(self) -> None:
        self.taken: set[str] = {""}
        self.tries: Counter[str] = Counter()

    def __call__(self, wish: str) -> str:
        name = wish = wish.replace("\0", "")
        while name in self.taken:
            self.tries[wish] += 1
            name = f"{wish}_{self.tries[wish]}"
        self.taken.add(name)
        return name


class Skeleton:
    """`model` has no initializers; `constants` lists them by name for the writer."""

    def __init__(self, lowered: Lowered, name: str) -> None:
        self.names: dict[Value, str] = {}
        self.constants: dict[str, Value] = {}
        self._value_name, self._node_name = _Unique(), _Unique()
        self._size_names: dict[Varying, str] = {}
        self._ops_of_layer = Counter(op.label for op in lowered.ops)
        ends = lowered.inputs | lowered.outputs
        for public, value in ends.items():
            self.names[value] = self._value_name(public)
        # Later values come first, so that a blob's bare name means its last value, as it does in Caffe.
        for blob, value in reversed(lowered.blobs.items()):
            self._name(value, blob.name if blob.name not in self._value_name.taken else blob.key)

        nodes = [self._node(op) for op in lowered.ops]
        public_values = set(ends.values())
        inner = [
            value
            for op in lowered.ops
            for value in op.outputs
            if (value.shape is not None or op.domain) and value not in public_values
        ]
        inputs, outputs = self._described(lowered.inputs.values()), self._described(lowered.outputs.values())
        graph = onnx.helper.make_graph(nodes, name or "net", inputs, outputs, value_info=self._described(inner))
        ours = sorted({op.op_type for op in lowered.ops if op.domain})
        opsets = [("", custom_ops.OPSET), *([(custom_ops.DOMAIN, 1)] if ours else [])]
        self.model = onnx.helper.make_model(
            graph,
            functions=[custom_ops.function(op_type) for op_type in ours],
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets],
            ir_version=custom_ops.IR_VERSION,
            producer_name="caffe-bridge",
        )

    def _name(self, value: Value | None, wish: str) -> str:
        if value is None:
            return ""
        if value not in self.names:
            self.names[value] = self._value_name(wish)
            if value.constant is not None:
                self.constants[self.names[value]] = value
        return self.names[value]

    def _node(self, op: Op) -> onnx.NodeProto:
        name = self._node_name(
            op.layer if self._ops_of_layer[op.label] == 1 and op.layer else f"{op.layer}/{op.op_type}"
        )
        inputs = [self._name(value, f"{name}/input{index}") for index, value in enumerate(op.inputs)]
        attributes = dict(op.attributes)
        if op.body:
            for value in op.body.inputs:
                self._name(value, f"{name}/carried")
            nodes = [self._node(inner) for inner in op.body.ops]
            attributes["body"] = onnx.helper.make_graph(
                nodes, name, self._described(op.body.inputs), self._described(op.body.outputs)
            )
        outputs = [self._name(value, f"{name}/output") for value in op.outputs]
        return onnx.helper.make_node(op.op_type, inputs, outputs, name, op.label, op.domain or None, **attributes)

    def _described(self, values: Iterable[Value]) -> list[onnx.ValueInfoProto]:
        return [
            onnx.helper.make_tensor_value_info(self.names[value], tensor_type(value.dtype), self.shape(value))
            for value in values
        ]

    def shape(self, value: Value) -> list[int | str] | None:
        if value.shape is None:
            return None
        return [
            size
            if isinstance(size, int)
            else size.name or self._size_names.setdefault(size, f"size.{len(self._size_names)}")
            for size in value.shape
        ]
