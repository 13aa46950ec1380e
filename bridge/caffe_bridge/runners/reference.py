"""The NumPy Caffe: each layer's forward, in order."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.load.binding import users_faults_refused
from caffe_bridge.load.net import Blob, Net, Node
from caffe_bridge.runners.base import Feeds, Runner
from caffe_bridge.support import progress
from caffe_bridge.support.errors import BridgeError, Refusal

# Sees a node, its bottoms and its tops, and returns the tops that later layers are to read.
Observer = Callable[[Node, list[Array], list[Array]], list[Array]]


@contextlib.contextmanager
def running(node: Node) -> Iterator[None]:
    """Caffe makes NaN and infinity without a word, and so does its reference."""
    try:
        with np.errstate(all="ignore"), users_faults_refused(node.layer):
            yield
    except Refusal as refusal:
        raise BridgeError(f"{node.place or 'input'}: {node.label}: {refusal}") from refusal


def typed(node: Node, tops: list[Array]) -> list[Array]:
    return [np.asarray(top, blob.dtype) for top, blob in zip(tops, node.tops)]


def forward(node: Node, bottoms: list[Array]) -> list[Array]:
    with running(node):
        # Sizes that vary may now be ones that Caffe would refuse.
        shapes = node.layer.shapes(*(bottom.shape for bottom in bottoms))
        if not all(bottom.size for bottom in bottoms) and all(0 in shape for shape in shapes):
            return typed(node, [np.zeros([size if isinstance(size, int) else 0 for size in shape]) for shape in shapes])
        tops = typed(node, node.layer.forward(bottoms, [each.array() for each in node.weights]))
        found = [top.shape for top in tops]
        is_as_ruled = len(found) == len(shapes) and all(
            len(have) == len(want) and all(a == b or not isinstance(b, int) for a, b in zip(have, want))
            for have, want in zip(found, shapes)
        )
        if not is_as_ruled:
            raise ValueError(
                f"forward gave {', '.join(map(show, found))}, but shapes gave {', '.join(map(show, shapes))}"
            )
        return tops


class ReferenceRunner(Runner):
    title = "the NumPy reference"

    def __init__(self, net: Net) -> None:
        self.net, self.inputs = net, net.ports

    def run(self, feeds: Feeds, observer: Observer | None = None) -> dict[str, Array]:
        """A blob is freed as soon as its last reader has run."""
        nodes, outputs = self.net.needed_nodes(), set(self.net.outputs.values())
        last_use = {blob: node for node in nodes for blob in (*node.bottoms, *node.tops)}
        values: dict[Blob, Array] = {blob: feeds[name] for name, blob in self.net.inputs.items()}
        with progress.task("Running the reference", len(nodes)) as advance:
            for node in nodes:
                bottoms = [values[blob] for blob in node.bottoms]
                tops = forward(node, bottoms)
                values.update(zip(node.tops, observer(node, bottoms, tops) if observer else tops))
                for blob in {*node.bottoms, *node.tops} - outputs:
                    if last_use[blob] is node:
                        del values[blob]
                advance(1)
        return {name: values[blob] for name, blob in self.net.outputs.items()}
