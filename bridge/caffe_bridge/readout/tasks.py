"""Tells what a model does from its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from caffe_bridge.core.ports import Port
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs.feeds import Feed
from caffe_bridge.support.errors import BridgeError, listed

Name = Literal["classify", "embed", "detect", "segment", "other"]

# A vector of plain numbers is taken for an embedding from this length on, unless it has ImageNet's length.
_SHORTEST_EMBEDDING = 64
_IMAGENET_CLASSES = (1000, 1001)
_DETECTION_ROW = 7
_SMALLEST_MAP = 4
# A map of plain numbers is taken for a segmentation from this side on. A smaller one is more often a detector's grid.
_SMALLEST_SEGMENTATION = 32
# Wide enough for half precision and INT8.
_NEAR_ONE = 0.02

_NEEDS = {
    "classify": "an output with a score for each class, or the best classes",
    "embed": "an output with a vector or a distance for each sample",
    "detect": "a net that ends in a detection layer, or rows of [1, 1, K, 7] as one gives",
    "segment": "an output with a score or a class for each pixel",
}


@dataclass(frozen=True)
class Task:
    """`output` is the one that carries the answer; the task "other" has none. A guess rests on its shape alone."""

    name: Name
    output: Port | None = None
    is_guess: bool = False


@np.errstate(all="ignore")
def task_of(
    ports: Sequence[Port], feed: Feed, outputs: Mapping[str, Array], told: Name | None = None, classes: int = 0
) -> Task:
    """From the outputs for one feed. With `told`, only the output is chosen.

    `classes` is how many classes the user's names or labels have, or 0 if there are none.
    """
    if told == "other" or not all(value.size for value in outputs.values()):
        return Task("other")
    # The last comes first, since GoogLeNet's helping classifiers stand before its real one.
    candidates = [port for port in reversed(ports) if _answers_for_samples(port, outputs[port.name], feed)]
    for name, is_evident in _EVIDENCE:
        for port in candidates:
            if told in (None, name) and is_evident(port, outputs[port.name]):
                return Task(name, port)
    if told is None:
        is_only_output = len(ports) == len(candidates) == 1
        return _from_shape_alone(ports[0], outputs[ports[0].name], classes) if is_only_output else Task("other")
    fitting = [port for port in reversed(ports) if _could_be(told, outputs[port.name])]
    if not fitting:
        raise BridgeError(f"--task {told} needs {_NEEDS[told]}; this model has {listed(map(str, ports))}")
    return Task(told, max(fitting, key=lambda port: outputs[port.name].size))


def _answers_for_samples(port: Port, value: Array, feed: Feed) -> bool:
    """Faster R-CNN's scores do not, as their rows are regions; nor do a sequence's, whose rows are steps."""
    return port.kind == "detections" or value.shape[:1] in ((feed.rows,), (feed.distinct_rows,))


def is_vector(value: Array) -> bool:
    """One run of numbers for each sample, whatever axes of size 1 stand around it."""
    return value.ndim >= 2 and value.shape[1:].count(1) >= value.ndim - 2


def is_map(value: Array) -> bool:
    return value.ndim in (3, 4) and min(value.shape[-2:]) >= _SMALLEST_MAP


def is_picture(value: Array) -> bool:
    return value.ndim == 4 and is_map(value) and value.shape[1] in (1, 3)


def rows(value: Array) -> Array:
    return value.reshape(len(value), -1)


def has_scores(indices: Array) -> bool:
    """Whether this is from an ArgMax with out_max_val, which gives [N, 2, K]: the classes, and then their scores."""
    if indices.ndim < 3 or indices.shape[1] != 2:
        return False
    could_be_two_classes = indices.shape[2:] == (1, 1) and np.all(indices % 1 == 0)
    return not could_be_two_classes


def _is_ranking(indices: Array) -> bool:
    """Unlike a decoded text, it has no padding and names no class twice."""
    return bool(is_vector(indices) and indices.min() >= 0 and np.diff(np.sort(rows(indices))).all())


def _are_shares(value: Array) -> bool:
    return bool(value.shape[1] > 1 and value.min() >= 0 and np.allclose(value.sum(axis=1), 1, atol=_NEAR_ONE))


def _detects(port: Port, value: Array) -> bool:
    return port.kind == "detections"


def _segments(port: Port, value: Array) -> bool:
    return is_map(value) and (port.kind == "indices" or (value.ndim == 4 and _are_shares(value)))


def _classifies(port: Port, value: Array) -> bool:
    if port.kind == "indices":
        return value.ndim >= 2 and port.dtype == "float32" and (has_scores(value) or _is_ranking(value))
    return is_vector(value) and _are_shares(rows(value))


def _embeds(port: Port, value: Array) -> bool:
    if not is_vector(value) or value[0].size == 1:
        return False
    return bool(np.allclose(np.linalg.norm(rows(value), axis=1), 1, atol=_NEAR_ONE / 4))


_EVIDENCE: tuple[tuple[Name, Callable[[Port, Array], bool]], ...] = (
    ("detect", _detects),
    ("segment", _segments),
    ("classify", _classifies),
    ("embed", _embeds),
)


def _from_shape_alone(port: Port, value: Array, classes: int) -> Task:
    if port.kind != "values":
        return Task("other")
    if is_map(value) and value.ndim == 4:
        if 1 < value.shape[1] == classes:
            return Task("segment", port)
        if not is_picture(value) and min(value.shape[2:]) >= _SMALLEST_SEGMENTATION:
            return Task("segment", port, is_guess=True)
    if is_vector(value):
        length = value[0].size
        if length > 1 and length in (classes, *_IMAGENET_CLASSES):
            return Task("classify", port)
        if length >= _SHORTEST_EMBEDDING:
            return Task("embed", port, is_guess=True)
    return Task("other")


def _could_be(task: Name, value: Array) -> bool:
    if task == "detect":
        return value.ndim == 4 and value.shape[1] == 1 and value.shape[3] == _DETECTION_ROW
    if task == "segment":
        return is_map(value)
    if task == "classify":
        return is_vector(value) and value[0].size > 1
    return task == "embed" and value.ndim > 0
