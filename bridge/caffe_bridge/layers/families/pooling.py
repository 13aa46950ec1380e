"""Pooling, with Caffe's rounding and its divisor."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from caffe_bridge.caffe.blocks import Engine
from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, example, examples, fixed, require_rank, show
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer
from caffe_bridge.layers.families.windows import NdWindowFields, Window, WindowFields
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require

LOWEST = float(np.finfo(np.float32).min)


class Method(enum.Enum):
    MAX = 0
    AVE = 1
    STOCHASTIC = 2


class Pool(NamedTuple):
    """One pooling: its reference and its lowering, which work out the output's size independently."""

    window: Window
    is_max: bool
    rounds_up: bool = True

    def checked(self) -> "Pool":
        kernel, pad = self.window.kernel, self.window.pad
        require(all(p < k for p, k in zip(pad, kernel)), f"pad {show(pad)} must be smaller than kernel {show(kernel)}")
        return self

    def end_pads(self) -> list[int]:
        """The padding after each axis with which rounding down gives Caffe's count of windows, at any size."""
        kernel, stride, pad, _ = self.window
        if not self.rounds_up:
            return list(pad)
        return [min(p + s - 1, k - 1) if any(pad) else s - 1 for k, s, p in zip(kernel, stride, pad)]

    def shape(self, bottom: Shape) -> Shape:
        kernel, stride, pad, _ = self.window
        sizes = [(n + (p + e - k + s)) // s for n, k, s, p, e in zip(bottom[2:], kernel, stride, pad, self.end_pads())]
        self.window.require_fit(bottom[2:], sizes)
        return (*bottom[:2], *sizes)

    def caffe_counts(self, inputs: Sequence[int]) -> list[int]:
        counts = []
        for n, k, s, p in zip(inputs, *self.window[:3]):
            windows = (math.ceil if self.rounds_up else math.floor)((n + 2 * p - k) / s) + 1
            counts.append(windows - (any(self.window.pad) and (windows - 1) * s >= n + p))
        return counts

    def forward(self, x: Array) -> Array:
        counts = self.caffe_counts(x.shape[2:])
        views = self.window.views(x, counts, LOWEST if self.is_max else 0)
        taps = (views[(..., *tap)] for tap in np.ndindex(*self.window.kernel))
        if self.is_max:
            return functools.reduce(np.fmax, taps, np.full(views.shape[: x.ndim], LOWEST, np.float32))
        # The divisor counts declared padding, but not the overhang that rounding up adds.
        lengths = []
        for n, k, s, p, windows in zip(x.shape[2:], *self.window[:3], counts):
            starts = np.arange(windows) * s - p
            lengths.append(np.minimum(starts + k, n + p) - starts)
        total = functools.reduce(np.add, taps, np.zeros(views.shape[: x.ndim]))
        return np.asarray(total / functools.reduce(np.multiply.outer, lengths))

    def mask(self, x: Array, y: Array) -> Array:
        """Where in its plane each maximum was first found; -1 for an empty window."""
        values = self.window.views(x, y.shape[2:], LOWEST)
        places = self.window.views(np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:]), y.shape[2:], -1)
        mask = np.full(y.shape, -1, np.float32)
        for tap in reversed(list(np.ndindex(*self.window.kernel))):
            np.copyto(mask, places[(..., *tap)], where=(values[(..., *tap)] == y) & (y > LOWEST))
        return mask

    def lower(self, g: Graph, x: Value) -> Value:
        """Explicit pads and rounding down: runtimes disagree on what ONNX's `ceil_mode` means."""
        kernel, stride, pad, _ = self.window
        ends = [
            max(p, (m - 1) * s + k - n - p) if isinstance(n, int) and isinstance(m, int) else e
            for n, m, k, s, p, e in zip(
                x.known_shape[2:], self.shape(x.known_shape)[2:], kernel, stride, pad, self.end_pads()
            )
        ]
        pool = functools.partial(g.op, "MaxPool" if self.is_max else "AveragePool", kernel_shape=kernel, strides=stride)
        zeros, overhang = [0] * len(kernel), [end - p for end, p in zip(ends, pad)]
        if any(end >= k for end, k in zip(ends, kernel)):
            # A window may lie wholly outside the input, which ONNX's own padding forbids.
            padded = g.op("Pad", x, [0, 0, *zeros, 0, 0, *ends], LOWEST if self.is_max else 0)
            if self.is_max:
                return pool(padded)
            # The Neg keeps onnxruntime 1.23 from folding the zeros into the pool's pads, which it then rejects.
            return pool(g.op("Neg", padded)) * -math.prod(kernel) / self._lower_areas(g, x)
        if self.is_max:
            return pool(x, pads=[*pad, *ends])
        if not any(overhang):
            return pool(x, pads=pad * 2, count_include_pad=1)
        return pool(g.op("Pad", x, [0, 0, *pad] * 2) if any(pad) else x, pads=zeros + overhang, count_include_pad=0)

    def _lower_starts(self, g: Graph, x: Value, dtype: str | None = None) -> list[Value]:
        sizes = zip(g.sizes(x)[2:], *self.window[:3], self.end_pads())
        return [g.arange((n + (p + e - k + s)) // s, dtype) * s - p for n, k, s, p, e in sizes]

    def _lower_areas(self, g: Graph, x: Value) -> Value:
        area = g.constant(1.0)
        for starts, n, k in zip(self._lower_starts(g, x), g.sizes(x)[2:], self.window.kernel):
            area = g.op("Unsqueeze", area, [-1]) * g.op("Min", g.cast(n) - starts, k)
        return area

    def lower_mask(self, g: Graph, x: Value, y: Value) -> Value:
        """TensorRT has no MaxPool indices. The lowest place that holds the maximum is Caffe's first one."""
        height, width = g.sizes(x)[2:]
        rows, columns = (
            g.op("Min", g.op("Max", g.reshape(starts, [-1, 1]) + np.arange(k), 0), g.cast(n - 1, "int32"))
            for starts, k, n in zip(self._lower_starts(g, x, "int32"), self.window.kernel, (height, width))
        )
        taps_h, taps_w = self.window.kernel
        grid = g.reshape(rows, [-1, 1, taps_h, 1]) * g.cast(width, "int32") + g.reshape(columns, [1, -1, 1, taps_w])
        places = g.reshape(grid, [0, 0, taps_h * taps_w])
        is_maximum = g.op("Equal", g.op("Gather", g.reshape(x, [0, 0, -1]), places, axis=2), g.op("Unsqueeze", y, [4]))
        first = g.op("ReduceMin", g.op("Where", is_maximum, g.cast(places), -LOWEST), axes=[4], keepdims=0)
        return g.op("Where", y > LOWEST, first, -1)


def _is_max(method: Method) -> bool:
    require(method is not Method.STOCHASTIC, "STOCHASTIC pooling has no CPU result in Caffe; use MAX or AVE")
    return method is Method.MAX


class MethodFields(Fields):
    pool: Method = Method.MAX
    global_pooling: bool = False

    def geometry(self, axes: int) -> Pool:
        raise NotImplementedError


class PoolingParameter(WindowFields, MethodFields):
    class RoundMode(enum.Enum):
        CEIL = 0
        FLOOR = 1

    kernel_size: UInt | None = None
    stride: UInt | None = None
    pad: UInt | None = None
    round_mode: RoundMode = RoundMode.CEIL
    ceil_mode: bool = True

    def geometry(self, axes: int) -> Pool:
        kernel, stride, pad = ([] if size is None else [size] for size in (self.kernel_size, self.stride, self.pad))
        require((self.pad_h is None) == (self.pad_w is None), "give both pad_h and pad_w, or pad alone")
        if self.global_pooling:
            require(not (kernel or self.kernel_h or self.kernel_w), "global_pooling takes no kernel size; remove one")
            kernel = [1]
        window = self.sizes(axes, kernel, stride, pad)
        require(
            not self.global_pooling or (window.stride, window.pad) == ((1, 1), (0, 0)),
            "global_pooling takes no stride or pad; remove them",
        )
        return Pool(window, _is_max(self.pool), self.ceil_mode and self.round_mode is self.RoundMode.CEIL).checked()


@register
class Pooling(Layer):
    """Sizes round up. MAX ignores padding, and may give the place of each maximum as a second top."""

    type_name = "Pooling"
    limits = "No STOCHASTIC"
    top_count = (1, 2)
    ranks: ClassVar[tuple[int, int]] = (4, 4)
    pooling_param: PoolingParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom = bottoms[0]
        require_rank(bottom, *self.ranks)
        pool = self.pooling_param.geometry(len(bottom) - 2)
        require(pool.is_max or self.site.tops == 1, "only MAX pooling has a second top; remove it")
        top = (*bottom[:2], *[1] * len(bottom[2:])) if self.pooling_param.global_pooling else pool.shape(bottom)
        return [top] * self.site.tops

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x, pool = bottoms[0], self.pooling_param.geometry(bottoms[0].ndim - 2)
        if self.pooling_param.global_pooling:
            planes, ones = x.reshape(*x.shape[:2], math.prod(x.shape[2:])), (1,) * (x.ndim - 2)
            tops = (
                [planes.max(axis=2), planes.argmax(axis=2)] if pool.is_max else [planes.mean(axis=2, dtype=np.float64)]
            )
            return [top.reshape(top.shape + ones) for top in tops[: self.site.tops]]
        y = pool.forward(x)
        return [y, pool.mask(x, y)] if self.makes_a_choice() else [y]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, pool = bottoms[0], self.pooling_param.geometry(bottoms[0].rank - 2)
        if not self.pooling_param.global_pooling:
            y = pool.lower(g, x)
            return [y, pool.lower_mask(g, x, y)] if self.makes_a_choice() else [y]
        y = g.op("GlobalMaxPool" if pool.is_max else "GlobalAveragePool", x)
        return [y, g.cast(g.op("ArgMax", g.reshape(x, [0, 0, -1, 1]), axis=2))] if self.makes_a_choice() else [y]

    def makes_a_choice(self) -> bool:
        return self.site.tops == 2

    def index_tops(self) -> Sequence[int]:
        return [1]


class NdPoolingParameter(NdWindowFields, MethodFields):
    def geometry(self, axes: int) -> Pool:
        return Pool(self.window(axes), _is_max(self.pool)).checked()


@register
class NdPooling(Pooling):
    """Pooling over two or three axes. The fork hands Caffe's output size to cuDNN, which does not expect it."""

    type_name = "NdPooling"
    fork = "chuckcho/video-caffe"
    limits = "No stride above the kernel, and no AVE window that overhangs"
    top_count = (1, 1)
    ranks = (4, 5)
    pooling_param: NdPoolingParameter  # type: ignore[assignment]

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        [top], pool = super().shapes(*bottoms), self.pooling_param.geometry(len(bottoms[0]) - 2)
        if self.pooling_param.global_pooling:
            return [top]
        for n, m, k, s, p in zip(bottoms[0][2:], top[2:], *pool.window[:3]):
            require(s <= k, "its stride is above its kernel, where the fork's result is not defined")
            if not pool.is_max and s > 1:
                require(
                    (example(m) - 1) * s + k <= fixed(n, "a spatial size") + 2 * p,
                    "its last window overhangs the input, where the fork's mean is not defined; change the input shape",
                )
        return [top]


class SPPParameter(Fields):
    pyramid_height: UInt = 0
    pool: Method = Method.MAX
    engine: Engine = Engine.DEFAULT


@register
class SPP(Layer):
    """Level l pools into 2^l by 2^l bins. The levels are flattened and joined, unless there is only one."""

    type_name = "SPP"
    limits = "No STOCHASTIC"
    spp_param: SPPParameter

    def levels(self, inputs: Sequence[int]) -> list[Pool]:
        pools = []
        for level in range(self.spp_param.pyramid_height):
            kernel = tuple(-(-n // 2**level) for n in inputs)
            pad = tuple((k * 2**level - n + 1) // 2 for k, n in zip(kernel, inputs))
            require(
                all(p < k for p, k in zip(pad, kernel)),
                f"Caffe cannot cut an input of {show(inputs)} into {2**level} bins a side; change the input shape",
            )
            pools.append(Pool(Window(kernel, kernel, pad, (1, 1)), _is_max(self.spp_param.pool)))
        return pools

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, height = bottoms[0], self.spp_param.pyramid_height
        require_rank(bottom, 4, 4)
        require(height, "spp_param needs a pyramid_height above 0")
        self.levels(examples(bottom[2:]))
        return [(*bottom[:2], 1, 1) if height == 1 else (bottom[0], bottom[1] * ((4**height - 1) // 3))]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        levels = [pool.forward(bottoms[0]) for pool in self.levels(bottoms[0].shape[2:])]
        return [np.concatenate([level.reshape(len(level), -1) for level in levels], axis=1)] if levels[1:] else levels

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, is_max = bottoms[0], self.spp_param.pool is Method.MAX
        levels = [g.op("GlobalMaxPool" if is_max else "GlobalAveragePool", x)]
        # The bins tile the padded input, so a reshape finds them at any size.
        for bins in (2**level for level in range(1, self.spp_param.pyramid_height)):
            kernel = [(n + (bins - 1)) // bins for n in g.sizes(x)[2:]]
            spare = [k * bins - n for k, n in zip(kernel, g.sizes(x)[2:])]
            pads = g.vector([0, 0, *((extra + 1) // 2 for extra in spare), 0, 0, *(extra // 2 for extra in spare)])
            tiles = g.reshape(g.op("Pad", x, pads, LOWEST if is_max else 0), [0, 0, bins, kernel[0], bins, kernel[1]])
            levels.append(g.op("ReduceMax" if is_max else "ReduceMean", tiles, axes=[3, 5], keepdims=0))
        return [g.op("Concat", *(g.op("Flatten", level) for level in levels), axis=1)] if levels[1:] else levels
