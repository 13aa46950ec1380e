"""Tells what a model does from its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from caffe_bridge.core.ports import Port
from caffe_bridge.core.weights import Array
from caffe_bridge.support.errors import BridgeError, listed

Name = Literal["classify", "embed", "detect", "segment", "other"]

# A vector of plain numbers is taken for an embedding from this length on, unless it has ImageNet's length.
_SHORTEST_EMBEDDING = 64
_IMAGENET_CLASSES = (1000, 1001)
_SMALLEST_MAP = 4
# Wide enough for half precision and INT8.
_NEAR_ONE = 0.02

_NEEDS = {
    "classify": "an output with a score for each class, or the best classes",
    "embed": "an output with a vector or a distance for each sample",
    "detect": "a net that ends in a detection layer",
    "segment": "an output with a score or a class for each pixel",
}


@dataclass(frozen=True)
class Task:
    """`output` is the one that carries the answer. The task "other" has none."""

    name: Name
    output: Port | None = None


@np.errstate(all="ignore")
def task_of(ports: Sequence[Port], outputs: Mapping[str, Array], told: Name | None = None) -> Task:
    """From the outputs for one sample. With `told`, only the output is chosen."""
    if not all(value.size for value in outputs.values()):
        return Task("other")
    for name, is_evident in _EVIDENCE:
        for port in ports:
            if told in (None, name) and is_evident(port, outputs[port.name]):
                return Task(name, port)
    if told is None:
        return _from_shape_alone(ports[0], outputs[ports[0].name]) if len(ports) == 1 else Task("other")
    if told == "other":
        return Task("other")
    fitting = [port for port in ports if _could_be(told, outputs[port.name])]
    if not fitting:
        raise BridgeError(f"--task {told} needs {_NEEDS[told]}; this model has {listed(map(str, ports))}")
    return Task(told, max(fitting, key=lambda port: outputs[port.name].size))


def is_vector(value: Array) -> bool:
    """One run of numbers for each sample, whatever axes of size 1 stand around it."""
    return value.ndim >= 2 and value.shape[1:].count(1) >= value.ndim - 2


def is_map(value: Array) -> bool:
    return value.ndim in (3, 4) and min(value.shape[-2:]) >= _SMALLEST_MAP


def is_picture(value: Array) -> bool:
    return value.ndim == 4 and is_map(value) and value.shape[1] in (1, 3)


def rows(value: Array) -> Array:
    return value.reshape(len(value), -1)


def _are_shares(value: Array) -> bool:
    return bool(value.shape[1] > 1 and value.min() >= 0 and np.allclose(value.sum(axis=1), 1, atol=_NEAR_ONE))


def _detects(port: Port, value: Array) -> bool:
    return port.kind == "detections"


def _segments(port: Port, value: Array) -> bool:
    return is_map(value) and (port.kind == "indices" or (value.ndim == 4 and _are_shares(value)))


def _classifies(port: Port, value: Array) -> bool:
    if port.kind == "indices":
        return value.ndim >= 2 and port.dtype == "float32"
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


def _from_shape_alone(port: Port, value: Array) -> Task:
    if port.kind != "values":
        return Task("other")
    if is_map(value) and value.ndim == 4 and not is_picture(value):
        return Task("segment", port)
    if is_vector(value) and value[0].size in _IMAGENET_CLASSES:
        return Task("classify", port)
    if is_vector(value) and value[0].size >= _SHORTEST_EMBEDDING:
        return Task("embed", port)
    return Task("other")


def _could_be(task: Name, value: Array) -> bool:
    if task == "segment":
        return is_map(value)
    if task == "classify":
        return is_vector(value) and value[0].size > 1
    return task == "embed" and value.ndim > 0
