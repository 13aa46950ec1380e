"""Reduction: one value from an axis and every later one."""

import enum
import math
from collections.abc import Iterable, Sequence

import numpy as np

from caffe_bridge.caffe.fields import Fields
from caffe_bridge.core.options import check_choice
from caffe_bridge.core.shapes import Shape, axis_index, show
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import BridgeError


class Operation(enum.Enum):
    SUM = 1
    ASUM = 2
    SUMSQ = 3
    MEAN = 4


def _rows(x: Array, operation: str, axis: int) -> tuple[Array, tuple[int, ...]]:
    check_choice("operation", operation, list(Operation.__members__))
    if not -x.ndim <= axis < x.ndim:
        raise BridgeError(f"axis {axis} is out of range for an array of shape {show(x.shape)}")
    kept = x.shape[:axis]
    return x.reshape(math.prod(kept), math.prod(x.shape[axis:])).astype(np.float64), kept


def reduction(x: Array, operation: str = "SUM", axis: int = 0, coeff: float = 1.0) -> Array:
    """`coeff` times the SUM, ASUM, SUMSQ or MEAN over `axis` and every later axis."""
    rows, kept = _rows(x, operation, axis)
    terms = np.abs(rows) if operation == "ASUM" else rows * rows if operation == "SUMSQ" else rows
    factor = coeff / rows.shape[1] if operation == "MEAN" else coeff
    return np.asarray(terms.sum(axis=1) * factor, np.result_type(x, np.float16)).reshape(kept)


def reduction_backward(x: Array, dy: Array, operation: str = "SUM", axis: int = 0, coeff: float = 1.0) -> Array:
    """The gradient at `x`, given the gradient `dy` at the result."""
    rows, kept = _rows(x, operation, axis)
    if np.shape(dy) != kept:
        raise BridgeError(f"dy must have the result's shape, {show(kept)}, not {show(np.shape(dy))}")
    slopes = np.sign(rows) if operation == "ASUM" else 2 * rows if operation == "SUMSQ" else np.ones_like(rows)
    factor = coeff / rows.shape[1] if operation == "MEAN" else coeff
    return np.asarray(factor * slopes * np.reshape(dy, (-1, 1)), np.result_type(x, np.float16)).reshape(x.shape)


class ReductionParameter(Fields):
    operation: Operation = Operation.SUM
    axis: int = 0
    coeff: float = 1


@register
class Reduction(Layer):
    """The reduced axes are dropped, so the default axis of 0 gives a scalar for the whole batch."""

    type_name = "Reduction"
    reduction_param: ReductionParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        return [bottoms[0][: axis_index(self.reduction_param.axis, bottoms[0])]]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p = self.reduction_param
        return [reduction(bottoms[0], p.operation.name, p.axis, p.coeff)]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, x = self.reduction_param, bottoms[0]
        axes = list(self.mixed_axes(x.known_shape))
        if p.operation is Operation.SUM:
            return [g.op("ReduceSum", x, axes, keepdims=0) * p.coeff]
        op_type = {Operation.ASUM: "ReduceL1", Operation.SUMSQ: "ReduceSumSquare", Operation.MEAN: "ReduceMean"}
        return [g.op(op_type[p.operation], x, axes=axes, keepdims=0) * p.coeff]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return range(self.reduction_param.axis % len(bottom), len(bottom))

    def needs_fp32(self) -> bool:
        return True

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return (
            self.reduction_param.operation is not Operation.MEAN
            or abs(self.reduction_param.coeff) > 1
            or any(wide_bottoms)
        )
