"""One typed, immutable net: phases resolved, in-place blobs given versions, every shape known."""

from dataclasses import dataclass

from caffe_bridge.core.ports import Port
from caffe_bridge.core.shapes import Shape
from caffe_bridge.core.weights import Weights
from caffe_bridge.layers.base import Layer


@dataclass(frozen=True, eq=False)
class Blob:
    """One value of a named blob. Each in-place layer makes the next version.

    A raw input is what the caller feeds to the preprocessing, which makes version 0 from it.
    """

    name: str
    version: int
    shape: Shape
    dtype: str = "float32"
    is_raw_input: bool = False

    @property
    def key(self) -> str:
        """Its name in an ONNX file's record."""
        return f"{self.name}#{-1 if self.is_raw_input else self.version}"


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
    output_ports: tuple[Port, ...]
    has_independent_samples: bool

    def needed_nodes(self) -> list[Node]:
        """The nodes that an output depends on."""
        wanted, needed = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.tops):
                wanted.update(node.bottoms)
                needed.append(node)
        return needed[::-1]
