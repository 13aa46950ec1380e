"""Non-maximum suppression as Caffe's detectors do it: the reference for the custom op SelectBoxes."""

from typing import NamedTuple

import numpy as np

from caffe_bridge.core.shapes import Dim, Varying, example
from caffe_bridge.core.weights import Array
from caffe_bridge.layers.graph import Graph, Value


class Selection(NamedTuple):
    """The op's attributes. A limit of -1 is no limit."""

    score_threshold: float
    iou_threshold: float
    eta: float = 1.0
    pixel_offset: float = 0.0
    top_k: int = -1
    keep_top_k: int = -1

    def capacity(self, classes: int, candidates: Dim) -> Dim:
        """The most boxes that one image can keep."""
        if self.keep_top_k >= 0:
            return self.keep_top_k
        if self.top_k < 0:
            return candidates * classes
        if isinstance(candidates, Varying):
            return candidates.derived("at most", self.top_k, min(self.top_k, candidates.example)) * classes
        return min(self.top_k, candidates) * classes

    def lower(self, g: Graph, boxes: Value, scores: Value) -> Value:
        """int32 [N, K]: each kept box as class * P + candidate, best first, then -1."""
        limits = {"top_k": max(self.top_k, -1), "keep_top_k": max(self.keep_top_k, -1)}
        numbers = {name: float(value) for name, value in self._asdict().items() if name not in limits}
        return g.custom("SelectBoxes", boxes, scores, dtype="int32", **numbers, **limits)


def overlaps(box: Array, others: Array, offset: float) -> Array:
    """Intersection over union, in float32 steps that every back end can repeat exactly."""
    extra = np.float32(offset)
    width, height = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + extra).T
    shared = width * height
    area, areas = (
        (each[..., 2] - each[..., 0] + extra) * (each[..., 3] - each[..., 1] + extra) for each in (box, others)
    )
    with np.errstate(all="ignore"):
        return np.where((width > 0) & (height > 0), shared / (area + areas - shared), np.float32(0))


def _suppress(boxes: Array, scores: Array, rule: Selection) -> list[int]:
    order = np.flatnonzero(scores > np.float32(rule.score_threshold))
    order = order[np.argsort(-scores[order], kind="stable")][: rule.top_k if rule.top_k >= 0 else None]
    threshold, worst, kept = np.float32(rule.iou_threshold), np.full(len(order), -np.inf, np.float32), list[int]()
    while len(order) and len(kept) != rule.keep_top_k:
        kept.append(int(order[0]))
        if rule.eta < 1 and threshold > 0.5:
            threshold *= np.float32(rule.eta)
        order, worst = order[1:], np.maximum(worst[1:], overlaps(boxes[order[0]], boxes[order[1:]], rule.pixel_offset))
        order, worst = order[worst <= threshold], worst[worst <= threshold]
    return kept


def select_boxes(boxes: Array, scores: Array, rule: Selection) -> Array:
    """Boxes are [N, 1 or C, P, 4] and scores [N, C, P]. Each class is suppressed alone, and then they compete."""
    images, classes, candidates = scores.shape
    picks = np.full((images, example(rule.capacity(classes, candidates))), -1, np.int32)
    for image in range(images):
        kept = [
            label * candidates + index
            for label in range(classes)
            for index in _suppress(boxes[image, label % boxes.shape[1]], scores[image, label], rule)
        ]
        best = np.array(kept)[np.lexsort((kept, -scores[image].ravel()[kept]))][: picks.shape[1]]
        picks[image, : len(best)] = best
    return picks


def gather_rows(g: Graph, table: Value, indices: Value, width: int) -> Value:
    """From [N, M, width] and [N, K], the rows [N, K, width]. An index of -1 gives the first row."""
    places = g.op("Unsqueeze", g.op("Max", indices, 0), [2]) + np.zeros(width, np.int32)
    return g.op("GatherElements", table, places, axis=1)
