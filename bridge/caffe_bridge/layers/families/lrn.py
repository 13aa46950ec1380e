"""Local response normalisation."""

import enum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, require_rank
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require


class LRNParameter(Fields):
    class NormRegion(enum.Enum):
        ACROSS_CHANNELS = 0
        WITHIN_CHANNEL = 1

    local_size: UInt = 5
    alpha: float = 1
    beta: float = 0.75
    norm_region: NormRegion = NormRegion.ACROSS_CHANNELS
    k: float = 1


@register
class LRN(Layer):
    """x * (k + alpha * the window's mean square) ^ -beta. Within a channel, Caffe ignores k and uses 1."""

    type_name = "LRN"
    lrn_param: LRNParameter

    @property
    def is_across(self) -> bool:
        return self.lrn_param.norm_region is LRNParameter.NormRegion.ACROSS_CHANNELS

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require_rank(bottoms[0], 4, 4)
        require(self.lrn_param.local_size % 2, f"local_size must be odd, not {self.lrn_param.local_size}")
        return [bottoms[0]]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, x = self.lrn_param, bottoms[0]
        squares = x * x
        for axis in [1] if self.is_across else [2, 3]:
            padding = [(p.local_size // 2,) * 2 if each == axis else (0, 0) for each in range(4)]
            shifts = sliding_window_view(np.pad(squares, padding), x.shape[axis], axis)
            squares = np.moveaxis(shifts.sum(axis=axis), -1, axis) / p.local_size
        return [x * ((p.k if self.is_across else 1) + p.alpha * squares) ** -p.beta]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, x = self.lrn_param, bottoms[0]
        size, half = p.local_size, p.local_size // 2
        # The range that both onnxruntime and TensorRT accept for their own LRN.
        if self.is_across and size <= 15 and p.alpha > 0 and p.beta >= 0.01 and p.k >= 1e-5:
            return [g.op("LRN", x, size=size, alpha=float(p.alpha), beta=float(p.beta), bias=float(p.k))]
        if self.is_across:
            columns = g.reshape(x * x, [0, 1, g.sizes(x)[1], -1])
            means = g.op("AveragePool", columns, kernel_shape=[size, 1], pads=[half, 0] * 2, count_include_pad=1)
            base = g.reshape(means, g.sizes(x)) * p.alpha + p.k
        else:
            base = (
                g.op("AveragePool", x * x, kernel_shape=[size] * 2, pads=[half] * 4, count_include_pad=1) * p.alpha + 1
            )
        return [x * g.op("Pow", base, -p.beta)]

    def needs_fp32(self) -> bool:
        return True
