"""What all detectors share: from candidate boxes to the rows of their output."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from caffe_bridge.core.shapes import Dim, Shape
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer
from caffe_bridge.layers.families.detection.selection import Selection, gather_rows, select_boxes
from caffe_bridge.layers.graph import Graph, Size, Value


class Detector(Layer):
    """Caffe's layout is [1, 1, R, 7]: image, label, score, x1, y1, x2, y2, and then rows of -1.

    The batched one is [N, K, 6], best first and with no image column, beside a count for each image.
    """

    row_kind = "detections"
    # Caffe's rows of an image go by label and then by score; otherwise by score alone.
    orders_by_label: ClassVar[bool]

    @property
    def rule(self) -> Selection:
        raise NotImplementedError

    @property
    def labels(self) -> list[int]:
        raise NotImplementedError

    def capacity(self, *bottoms: Shape) -> Dim:
        """Checks the bottoms, and gives the most boxes that an image can have."""
        raise NotImplementedError

    def candidates(self, evidence: list[Array]) -> tuple[Array, Array, Array]:
        """The boxes and scores to select from, and the label of each score."""
        raise NotImplementedError

    def lower_rows(self, g: Graph, bottoms: list[Value]) -> tuple[Value, Value]:
        """The picks [N, K] and their rows [N, K, 6]."""
        raise NotImplementedError

    @property
    def is_batched(self) -> bool:
        return self.site.options.detections == "batched"

    def added_tops(self) -> dict[str, str]:
        return {"_count": "int32"} if self.is_batched else {}

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        capacity, images = self.capacity(*bottoms), bottoms[0][0]
        return [(images, capacity, 6), (images, 1)] if self.is_batched else [(1, 1, images * capacity, 7)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return self.choose(self.evidence(bottoms, weights), weights)

    def choose(self, evidence: list[Array], weights: list[Array]) -> list[Array]:
        boxes, scores, labels = self.candidates(evidence)
        picks = select_boxes(boxes, scores, self.rule)
        image, slot = np.nonzero(picks >= 0)
        label, index = np.divmod(picks[image, slot], scores.shape[2])
        labels = np.broadcast_to(labels, scores.shape)
        found = np.column_stack(
            [
                image,
                labels[image, label, index],
                scores[image, label, index],
                boxes[image, label % boxes.shape[1], index],
            ]
        )
        if self.is_batched:
            batched = np.full((*picks.shape, 6), -1, np.float32)
            batched[image, slot] = found[:, 1:]
            return [batched, (picks >= 0).sum(axis=1, keepdims=True)]
        rows = np.full((picks.size, 7), -1, np.float32)
        rows[: len(found)] = found[np.lexsort((found[:, 1], image))] if self.orders_by_label else found
        if not len(found):
            rows[: len(picks), 0] = np.arange(len(picks))
        return [rows[None, None]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        picks, rows = self.lower_rows(g, bottoms)
        is_found = g.op("Unsqueeze", picks > -1, [2])
        if self.is_batched:
            return [
                g.op("Where", is_found, rows, -1),
                g.cast(g.op("ReduceSum", g.cast(is_found), [1], keepdims=0), "int32"),
            ]
        images = g.sizes(bottoms[0])[0]
        total = images * self.slots(g, picks, bottoms)
        groups = (
            is_found & g.op("Equal", g.slice(rows, 2, 0, 1), np.array(self.labels, np.float32))
            if self.orders_by_label
            else is_found
        )
        places, found = _lower_places(g, g.cast(groups))
        image_column = g.reshape(g.arange(images), [-1, 1, 1]) + g.cast(is_found) * 0
        # Empty slots all go to one spare row, which is then cut off.
        targets = g.cast(g.op("Where", is_found, places, g.cast(total)), "int64")
        numbers = g.reshape(g.arange(total + 1), [-1, 1])
        marks_image = (found < 1) & (numbers < g.cast(images)) & g.constant(np.arange(7) == 0)
        table = g.op(
            "ScatterND", g.op("Where", marks_image, numbers, -1), targets, g.op("Concat", image_column, rows, axis=2)
        )
        return [g.reshape(g.slice(table, 0, 0, -1), [1, 1, -1, 7])]

    def slots(self, g: Graph, picks: Value, bottoms: list[Value]) -> Size:
        capacity = self.capacity(*(bottom.known_shape for bottom in bottoms))
        return capacity if isinstance(capacity, int) else g.op("Gather", g.op("Shape", picks), g.constant(1, "int64"))

    def makes_a_choice(self) -> bool:
        return True

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return True

    def index_tops(self) -> Sequence[int]:
        return [1]


def _lower_places(g: Graph, members: Value) -> tuple[Value, Value]:
    """A counting sort. From 0 or 1 for each [image, slot, group]: each slot's row, and how many rows there are."""
    within = g.op("CumSum", members, g.constant(1, "int64"))
    sizes = g.op("ReduceSum", members, [1])
    ends = g.op("Reshape", g.op("CumSum", g.reshape(sizes, [-1]), g.constant(0, "int64")), g.op("Shape", sizes))
    return g.op("ReduceSum", members * (ends - sizes + within), [2]) - 1, g.op("ReduceSum", sizes, keepdims=0)


def lower_picked(g: Graph, picks: Value, labels: Value, scores: Value, boxes: Value, box_index: Value) -> Value:
    """[N, K, 6] from each pick's label, the scores that were picked from, and the boxes."""
    picked = gather_rows(g, g.reshape(scores, [0, -1, 1]), picks, 1)
    return g.op("Concat", labels, picked, gather_rows(g, g.reshape(boxes, [0, -1, 4]), box_index, 4), axis=2)
