"""One typed, immutable net: phases resolved, in-place blobs given versions, every shape known."""

from dataclasses import dataclass

from caffe_bridge.layers.base import Layer
from caffe_bridge.ports import Port
from caffe_bridge.shapes import Shape
from caffe_bridge.weights import Weights


@dataclass(frozen=True, eq=False)
class Blob:
    """One value of a named blob. Each in-place layer makes the next version."""

    name: str
    version: int
    shape: Shape
    dtype: str = "float32"

    @property
    def key(self) -> str:
        return f"{self.name}#{self.version}"


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    label: str
    place: str
    layer: Layer
    bottoms: tuple[Blob, ...]
    tops: tuple[Blob, ...]
    weights: tuple[Weights, ...] = ()


@dataclass(frozen=True)
class Net:
    """`inputs` and `outputs` are keyed by the names that the ONNX file gives them."""

    name: str
    nodes: tuple[Node, ...]
    inputs: dict[str, Blob]
    outputs: dict[str, Blob]
    ports: tuple[Port, ...]
    has_independent_samples: bool

    def needed_nodes(self) -> list[Node]:
        """The nodes that an output depends on."""
        wanted, needed = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.tops):
                wanted.update(node.bottoms)
                needed.append(node)
        return needed[::-1]
