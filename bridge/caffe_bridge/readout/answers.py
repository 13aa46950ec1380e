"""One sample's answer, from the output that carries it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from caffe_bridge.core.ports import Port
from caffe_bridge.core.weights import Array
from caffe_bridge.readout.tasks import has_scores, rows

# A box with a lower score is not shown, and is not taken for an object.
SURE_SCORE = 0.25
BEST_CLASSES = 5
# What NaN votes for.
NO_CLASS = -1


@dataclass(frozen=True)
class Ranking:
    """[rows, k] each, best first. A model that gives only its best classes has no scores."""

    labels: Array
    scores: Array | None


@dataclass(frozen=True)
class Boxes:
    """Best first. The corners are x1, y1, x2, y2, as shares of the picture's width and height."""

    labels: Array
    scores: Array
    corners: Array

    def where(self, is_kept: Array) -> "Boxes":
        return Boxes(self.labels[is_kept], self.scores[is_kept], self.corners[is_kept])

    def sure(self) -> "Boxes":
        return self.where(self.scores >= SURE_SCORE)


def ranking(port: Port, value: Array) -> Ranking:
    if port.kind == "indices":
        if has_scores(value):
            return Ranking(rows(value[:, 0]).astype(np.int64), rows(value[:, 1]))
        return Ranking(rows(value).astype(np.int64), None)
    scores = rows(value)
    labels = np.argsort(-scores, axis=1, kind="stable")[:, :BEST_CLASSES]
    is_broken = np.isnan(scores).any(axis=1, keepdims=True)
    return Ranking(np.where(is_broken, NO_CLASS, labels), np.take_along_axis(scores, labels, axis=1))


def boxes(value: Array, image: int = 0) -> Boxes:
    """From any of our layouts of detections."""
    if value.shape[-1] == 6:
        table = value[image]
    elif len(value) > 1:
        table = value[image, 0, :, 1:]
    else:
        table = value[0, 0, value[0, 0, :, 0] == image, 1:]
    table = table[(table[:, 0] != -1) & np.isfinite(table).all(axis=1)]
    table = table[np.argsort(-table[:, 1], kind="stable")]
    return Boxes(table[:, 0].astype(np.int64), table[:, 1], table[:, 2:])


def masks(port: Port, value: Array) -> Array:
    """Each pixel's class, as [rows, height, width]. One channel is the probability of class 1."""
    planes = value if value.ndim == 4 else value[:, None]
    if port.kind == "indices":
        return planes[:, 0].astype(np.int32)
    classes = planes[:, 0] > 0.5 if planes.shape[1] == 1 else planes.argmax(axis=1)
    return np.where(np.isnan(planes).any(axis=1), NO_CLASS, classes).astype(np.int32)


def resized_mask(mask: Array, height: int, width: int) -> Array:
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))
