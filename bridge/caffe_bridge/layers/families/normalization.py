"""Normalisation by statistics: stored ones, the batch's or the sample's."""

import enum
import math
from collections.abc import Iterable, Sequence

import numpy as np

from caffe_bridge.caffe.blocks import Filler, Phase
from caffe_bridge.caffe.fields import Fields
from caffe_bridge.core.shapes import Shape, fixed, padded_to_rank_4, require_rank
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer, Site, WeightSpec
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require


def lower_affine(g: Graph, x: Value, scale: Array, shift: Array) -> Value:
    """Scale and shift each channel. As a BatchNormalization it is one node, which runtimes have kernels for."""
    if x.rank == 4 and shift.any():
        return g.op("BatchNormalization", x, scale, shift, np.zeros_like(scale), np.ones_like(scale), epsilon=0.0)
    shape = (-1, *[1] * (x.rank - 2))
    scaled = x if (scale == 1).all() else x * scale.reshape(shape)
    return scaled + shift.reshape(shape) if shift.any() else scaled


def _per_channel(x: Array, *blobs: Array) -> list[Array]:
    return [blob.reshape(-1, *[1] * (x.ndim - 2)) for blob in blobs]


def _other_axes(rank: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis != 1)


def _standardised(x: Array, epsilon: float) -> Array:
    axes = _other_axes(x.ndim)
    centred = x - x.mean(axis=axes, keepdims=True, dtype=np.float64)
    return np.asarray(centred / np.sqrt(np.square(centred).mean(axis=axes, keepdims=True) + epsilon))


def _lower_standardised(g: Graph, x: Value, epsilon: float) -> Value:
    axes = _other_axes(x.rank)
    centred = x - g.op("ReduceMean", x, axes=axes)
    return centred / g.op("Sqrt", g.op("ReduceMean", centred * centred, axes=axes) + epsilon)


class ChannelNormalization(Layer):
    """With stored statistics it is a scale and a shift for each channel."""

    @property
    def uses_batch(self) -> bool:
        return False

    def affine(self, weights: list[Array]) -> tuple[Array, Array]:
        raise NotImplementedError

    def flat_affine(self, weights: list[Weights]) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            return self.affine([stored.array().reshape(-1).astype(np.float64) for stored in weights])

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require_rank(bottoms[0], 1)
        return [bottoms[0]]

    def channels(self, bottom: Shape) -> int:
        return fixed(bottom[1], "the number of channels") if bottom[1:] else 1

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return [lower_affine(g, bottoms[0], *self.flat_affine(weights))]

    def channel_affine(self, bottom: Shape, weights: list[Weights]) -> tuple[Array, Array] | None:
        return None if self.uses_batch or len(bottom) < 2 else self.flat_affine(weights)

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return range(len(bottom)) if self.uses_batch else [1]

    def needs_fp32(self) -> bool:
        return self.uses_batch


class BatchNormParameter(Fields):
    use_global_stats: bool | None = None
    moving_average_fraction: float = 0.999
    eps: float = 1e-5
    update_global_stats: bool = False


@register
class BatchNorm(ChannelNormalization):
    """(x - mean) / sqrt(variance + eps). Both are stored times the third blob; if that is 0, both are 0."""

    type_name = "BatchNorm"
    batch_norm_param: BatchNormParameter

    @property
    def uses_batch(self) -> bool:
        chosen = self.batch_norm_param.use_global_stats
        return self.site.phase is Phase.TRAIN if chosen is None else not chosen

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        channels, is_used = self.channels(bottoms[0]), not self.uses_batch
        return [
            WeightSpec((size,), typical=typical, is_used=is_used)
            for size, typical in ((channels, 0), (channels, 1), (1, 1))
        ]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x, eps = bottoms[0], self.batch_norm_param.eps
        if self.uses_batch:
            return [_standardised(x, eps)]
        factor = 1 / weights[2][0] if weights[2][0] else 0
        mean, variance = _per_channel(x, weights[0] * factor, weights[1] * factor)
        return [(x - mean) / np.sqrt(variance + eps)]

    def affine(self, weights: list[Array]) -> tuple[Array, Array]:
        mean, variance = (stored / weights[2] if weights[2][0] else np.zeros_like(stored) for stored in weights[:2])
        scale = (variance + self.batch_norm_param.eps) ** -0.5
        return scale, -mean * scale

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        if self.uses_batch:
            return [_lower_standardised(g, bottoms[0], self.batch_norm_param.eps)]
        return super().lower(g, bottoms, weights)


class PspNetParameter(Fields):
    slope_filler: Filler
    bias_filler: Filler
    momentum: float = 0.9
    eps: float = 1e-5
    frozen: bool = False


class SegNetParameter(Fields):
    class Mode(enum.Enum):
        LEARN = 0
        INFERENCE = 1

    bn_mode: Mode = Mode.LEARN
    scale_filler: Filler
    shift_filler: Filler


@register
class PspNetBN(ChannelNormalization):
    """slope * (x - mean) / sqrt(variance + eps) + bias."""

    type_name = "BN"
    fork = "hszhao/PSPNet"
    recognised_by = "four blobs, or slope_filler, bias_filler, momentum or frozen"
    bn_param: PspNetParameter

    @classmethod
    def claims(cls, site: Site) -> bool:
        return site.stored_blobs == 4 or site.has("bn_param", "slope_filler", "bias_filler", "momentum", "frozen")

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require(self.site.phase is Phase.TEST or self.bn_param.frozen, "it is set to train; remove its phase")
        return super().shapes(*bottoms)

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        p, shape = self.bn_param, (1, self.channels(bottoms[0]), 1, 1)
        statistics = [WeightSpec(shape), WeightSpec(shape, Filler(value=float(p.frozen)), typical=1)]
        return [WeightSpec(shape, p.slope_filler, typical=1), WeightSpec(shape, p.bias_filler), *statistics]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        slope, bias, mean, variance = _per_channel(bottoms[0], *weights)
        return [slope * (bottoms[0] - mean) / np.sqrt(variance + self.bn_param.eps) + bias]

    def affine(self, weights: list[Array]) -> tuple[Array, Array]:
        slope, bias, mean, variance = weights
        scale = slope / np.sqrt(variance + self.bn_param.eps)
        return scale, bias - mean * scale


@register
class SegNetBN(ChannelNormalization):
    """scale * x + shift. In the default mode, LEARN, x is first normalised by the batch's own statistics."""

    type_name = "BN"
    fork = "alexgkendall/caffe-segnet"
    recognised_by = "two blobs, or bn_mode, scale_filler or shift_filler"
    bn_param: SegNetParameter

    @classmethod
    def claims(cls, site: Site) -> bool:
        return site.stored_blobs == 2 or site.has("bn_param", "bn_mode", "scale_filler", "shift_filler")

    @property
    def uses_batch(self) -> bool:
        return self.bn_param.bn_mode is SegNetParameter.Mode.LEARN

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        shape = (1, self.channels(bottoms[0]), 1, 1)
        return [WeightSpec(shape, self.bn_param.scale_filler, typical=1), WeightSpec(shape, self.bn_param.shift_filler)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        scale, shift = _per_channel(bottoms[0], *weights)
        return [scale * (_standardised(bottoms[0], 1e-9) if self.uses_batch else bottoms[0]) + shift]

    def affine(self, weights: list[Array]) -> tuple[Array, Array]:
        return weights[0], weights[1]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        if not self.uses_batch:
            return super().lower(g, bottoms, weights)
        scale, shift = (stored.reshape(stored.size, *[1] * (bottoms[0].rank - 2)) for stored in weights)
        return [_lower_standardised(g, bottoms[0], 1e-9) * scale + shift]


class MVNParameter(Fields):
    normalize_variance: bool = True
    across_channels: bool = False
    eps: float = 1e-9


@register
class MVN(Layer):
    """(x - mean) / (std + eps), with eps outside the root. The top always has four axes."""

    type_name = "MVN"
    mvn_param: MVNParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        return [padded_to_rank_4(bottoms[0])]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, x = self.mvn_param, bottoms[0]
        rows = x.reshape(math.prod(x.shape[: 1 if p.across_channels else 2]), -1).astype(np.float64)
        rows -= rows.mean(axis=1, keepdims=True)
        if p.normalize_variance:
            rows /= rows.std(axis=1, keepdims=True) + p.eps
        return [rows.reshape(x.shape + (1,) * (4 - x.ndim))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, rank = self.mvn_param, bottoms[0].rank
        x, axes = g.reshape(bottoms[0], [0] * rank + [1] * (4 - rank)), [1, 2, 3] if p.across_channels else [2, 3]
        centred = x - g.op("ReduceMean", x, axes=axes)
        if not p.normalize_variance:
            return [centred]
        return [centred / (g.op("Sqrt", g.op("ReduceMean", centred * centred, axes=axes)) + p.eps)]

    def needs_fp32(self) -> bool:
        return True

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return any(wide_bottoms) and not self.mvn_param.normalize_variance
