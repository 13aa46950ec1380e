"""Folds a scale and shift of each channel into the layer before it.

    (Wx + b) * s + t = (W * s)x + (b * s + t)        (x * a + b) * s + t = x * (a * s) + (b * s + t)

A fold is declined where another layer or an output reads the blob between the two.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from caffe_bridge.core.weights import Array
from caffe_bridge.layers.families.normalization import lower_affine
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.load.binding import users_faults_refused
from caffe_bridge.load.net import Blob, Net, Node
from caffe_bridge.support.errors import BridgeError, Refusal


@dataclass(eq=False)
class Step:
    """Layers that become one piece of the graph. `affine` is the scale and shift of those after the first."""

    nodes: list[Node]
    affine: tuple[Array, Array] | None = None

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def tops(self) -> tuple[Blob, ...]:
        return self.nodes[-1].tops

    def lower(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        head, weights = self.head, list(self.head.weights)
        if self.affine:
            absorb = head.layer.absorber(head.bottoms[0].shape)
            if absorb is None:
                return [lower_affine(g, bottoms[0], *_composed(_affine(head), self.affine))]
            weights = absorb(weights, *self.affine)
        try:
            with users_faults_refused(head.layer):
                tops = list(head.layer.lower(g, bottoms, weights))
                if len(tops) != len(head.tops) or not all(isinstance(top, Value) for top in tops):
                    raise TypeError("lower must return a list with one value for each top")
                return tops
        except Refusal as refusal:
            raise BridgeError(f"{head.place}: {head.label}: {refusal}") from refusal


def _affine(node: Node) -> tuple[Array, Array] | None:
    if len(node.bottoms) != 1 or len(node.tops) != 1:
        return None
    affine = node.layer.channel_affine(node.bottoms[0].shape, list(node.weights))
    return affine if affine and np.isfinite(affine).all() else None


def _composed(first: tuple[Array, Array] | None, second: tuple[Array, Array]) -> tuple[Array, Array]:
    return second if first is None else (first[0] * second[0], first[1] * second[0] + second[1])


def steps(net: Net) -> list[Step]:
    nodes = net.needed_nodes()
    readers = Counter([*net.outputs.values(), *(bottom for node in nodes for bottom in node.bottoms)])
    result: list[Step] = []
    open_ends: dict[Blob, Step] = {}
    for node in nodes:
        affine = _affine(node)
        if affine and node.bottoms[0] in open_ends:
            step = open_ends.pop(node.bottoms[0])
            step.nodes.append(node)
            step.affine = _composed(step.affine, affine)
        else:
            result.append(step := Step([node]))
        can_absorb = len(node.bottoms) == len(node.tops) == 1 and node.layer.absorber(node.bottoms[0].shape)
        if (affine or can_absorb) and readers[node.tops[0]] == 1:
            open_ends[node.tops[0]] = step
    return result
