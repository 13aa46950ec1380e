"""Runs the reference beside onnxruntime's inner values, and judges each blob as it is made.

Where a layer chooses (a box, a mask, an index), the two sides may differ only because their inputs were rounded
differently. That is excused once it is shown: the evidence matches within the tolerance, and Caffe's rule, applied to
the back end's own evidence, gives the back end's choice. Later layers are then judged from that choice.
"""

from dataclasses import replace

import numpy as np

from caffe_bridge.artifacts.onnx_record import Record
from caffe_bridge.core.weights import Array
from caffe_bridge.export.precision import LARGEST_HALF
from caffe_bridge.load.net import Blob, Net, Node
from caffe_bridge.parity import boxes, compare
from caffe_bridge.parity.results import BlobResult, Tolerance
from caffe_bridge.runners import reference
from caffe_bridge.runners.base import Feeds
from caffe_bridge.support.errors import BridgeError


def judge_top(node: Node | None, blob: Blob, label: str, wanted: Array, got: Array, tolerance: Tolerance) -> BlobResult:
    position = node.tops.index(blob) if node else 0
    if node and node.layer.row_kind and position == 0:
        return boxes.matched(blob.name, label, wanted, got, tolerance)
    is_exact = node is not None and position in node.layer.index_tops()
    return compare.values(blob.name, label, wanted, got, tolerance, is_exact)


class Walk:
    """One pass over the net. `found` holds the back end's values by ONNX name, and is emptied as they are compared."""

    def __init__(self, net: Net, record: Record, found: dict[str, Array], tolerance: Tolerance) -> None:
        self.record, self.found, self.tolerance = record, found, tolerance
        self.results: list[BlobResult] = []
        self.near_ties: list[str] = []
        self.too_large: set[Blob] = set()
        self._net, self._half = net, set(record.half_blobs)
        self._folded: dict[Blob, list[Node]] = {}
        nodes = net.needed_nodes()
        self._last_use = {name: node for node in nodes for name in self._names(node)}

    def _names(self, node: Node) -> list[str]:
        names = [
            *(self.record.blobs.get(top.key) for top in node.tops),
            *self.record.evidence.get(node.tops[0].key, ()),
        ]
        return [name for name in names if name]

    def run(self, feeds: Feeds) -> dict[str, Array]:
        """The reference's outputs, after following the back end through any near-ties."""
        self.found.update(feeds)
        for name, blob in self._net.inputs.items():
            if blob.key in self._half:
                self._keep(blob, compare.values(name, "the input", feeds[name], feeds[name], self.tolerance))
        return reference.ReferenceRunner(self._net).run(feeds, self._observe)

    def _observe(self, node: Node, bottoms: list[Array], tops: list[Array]) -> list[Array]:
        chain = [*(self._folded.pop(node.bottoms[0], []) if len(node.bottoms) == 1 else []), node]
        theirs = [self.found.get(self.record.blobs.get(top.key, "")) for top in node.tops]
        if len(theirs) == 1 and theirs[0] is None and node.weights:
            self._folded[node.tops[0]] = chain
        label = chain[0].label + (f", folded with {', '.join(each.label for each in chain[1:])}" if chain[1:] else "")
        results = self._judged(node, label, tops, theirs)
        if node.layer.makes_a_choice() and not all(
            result.passed and self._in_order(node, tops, theirs) for result in results.values()
        ):
            tops, results = self._reconsidered(node, label, bottoms, tops, theirs, results)
        for blob, top in zip(node.tops, tops):
            if blob in results:
                self._keep(blob, results[blob])
            elif self._half and compare.largest(top) > LARGEST_HALF:
                self.too_large.add(blob)
        for name in self._names(node):
            if self._last_use[name] is node:
                self.found.pop(name, None)
        return tops

    def _judged(self, node: Node, label: str, tops: list[Array], theirs: list[Array | None]) -> dict[Blob, BlobResult]:
        return {
            blob: judge_top(node, blob, label, top, got, self.tolerance)
            for blob, top, got in zip(node.tops, tops, theirs)
            if got is not None
        }

    def _in_order(self, node: Node, tops: list[Array], theirs: list[Array | None]) -> bool:
        """Boxes match in any order, but a layer that reads regions needs them row for row."""
        if node.layer.row_kind != "regions" or theirs[0] is None:
            return True
        # A tolerance as wide as fp16's would take a neighbouring box for the same one.
        return bool(np.array_equal(tops[0], theirs[0]))

    def _reconsidered(
        self,
        node: Node,
        label: str,
        bottoms: list[Array],
        tops: list[Array],
        theirs: list[Array | None],
        results: dict[Blob, BlobResult],
    ) -> tuple[list[Array], dict[Blob, BlobResult]]:
        names = self.record.evidence.get(node.tops[0].key)
        if names is None or any(name and name not in self.found for name in names):
            return tops, results
        weights = [each.array() for each in node.weights]
        with reference.running(node):
            own = node.layer.evidence(bottoms, weights)
        evidence = [np.asarray(self.found[name], np.float32) if name else mine for name, mine in zip(names, own)]
        gaps = [compare.values("", label, mine, other, self.tolerance) for mine, other in zip(own, evidence)]
        if not all(gap.passed for gap in gaps):
            return tops, results
        try:
            with reference.running(node):
                chosen = reference.typed(node, node.layer.choose(evidence, weights))
        except BridgeError:
            return tops, results
        again = self._judged(node, label, chosen, theirs)
        if not all(result.passed for result in again.values()):
            return tops, results
        if not all(result.passed for result in results.values()):
            gap = max(gap.max_error for gap in gaps)
            self.near_ties.append(
                f"near-tie in {label}: the values that it chooses from differ by rounding (at most {gap:.2g}), and "
                "Caffe's rule "
                "makes onnxruntime's choice from onnxruntime's values; later layers are judged from that choice"
            )
            again = {
                blob: replace(result, detail=f"near-tie {result.detail}".strip()) for blob, result in again.items()
            }
        return chosen, again

    def _keep(self, blob: Blob, result: BlobResult) -> None:
        if result.largest > LARGEST_HALF:
            self.too_large.add(blob)
        if blob.key in self._half:
            result = replace(result, headroom=LARGEST_HALF / result.largest if result.largest else float("inf"))
            if result.largest > LARGEST_HALF:
                result = replace(
                    result, passed=False, detail=f"it reaches {result.largest:.6g}, past the 65504 that fp16 can hold"
                )
        self.results.append(result)
