"""Convolution, its transpose, and the forks' variants of it."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from caffe_bridge.caffe.blocks import Filler
from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, axis_index, example, examples, fixed, require_equal
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import MANY, Layer, WeightSpec
from caffe_bridge.layers.families.inner_product import absorbed_bias
from caffe_bridge.layers.families.windows import NdWindowFields, Window, WindowFields, trailing
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require

# The reference unrolls its input a band at a time, so that a large picture does not take gigabytes.
_BAND_VALUES = 2**24


class FilterFields(Fields):
    num_output: UInt = 0
    bias_term: bool = True
    group: UInt = 1
    weight_filler: Filler
    bias_filler: Filler
    axis: int = 1

    def window(self, axes: int) -> Window:
        raise NotImplementedError


class ConvolutionParameter(WindowFields, FilterFields):
    kernel_size: tuple[UInt, ...] = ()
    stride: tuple[UInt, ...] = ()
    pad: tuple[UInt, ...] = ()
    dilation: tuple[UInt, ...] = ()
    force_nd_im2col: bool = False

    def window(self, axes: int) -> Window:
        return self.sizes(axes, self.kernel_size, self.stride, self.pad, self.dilation)


class NdConvolutionParameter(NdWindowFields, FilterFields):
    pass


def _slid_sizes(inputs: Shape, window: Window) -> Shape:
    outputs = tuple((n + (2 * p - e + s)) // s for n, p, e, s in zip(inputs, window.pad, window.extent, window.stride))
    window.require_fit(inputs, outputs)
    return outputs


class Sliding(Layer):
    """Axes before `axis` are batch, and those after it are spatial."""

    convolution_param: FilterFields

    def layout(self, bottom: Shape) -> tuple[int, Window]:
        axis = axis_index(self.convolution_param.axis, bottom)
        return axis, self.convolution_param.window(len(bottom) - axis - 1)

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return range(self.convolution_param.axis % len(bottom), len(bottom))


@register
class Convolution(Sliding):
    """Weights of [out, in / group, *kernel]. Several pairs of bottom and top share them."""

    type_name = "Convolution"
    limits = "TensorRT builds up to three spatial axes"
    bottom_count = top_count = (1, MANY)
    is_heavy = True
    convolution_param: ConvolutionParameter

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return self.convolution_param.num_output, self.convolution_param.group

    def output_sizes(self, inputs: Shape, window: Window) -> Shape:
        return _slid_sizes(inputs, window)

    def filters(self, channels: int, window: Window) -> WeightSpec:
        outputs, groups = self.outputs_and_groups(channels)
        shape = (outputs, channels // groups, *window.kernel)
        return WeightSpec(shape, self.convolution_param.weight_filler, math.prod(shape[1:]))

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require(self.site.tops == len(bottoms), "it needs one top for each bottom")
        first = bottoms[0]
        for other in bottoms[1:]:
            require_equal(first, other, "the bottoms' shapes")
        axis, window = self.layout(first)
        channels = fixed(first[axis], "the number of channels")
        outputs, groups = self.outputs_and_groups(channels)
        require(outputs, "convolution_param needs a num_output above 0")
        require(
            groups and channels % groups == 0 == outputs % groups,
            f"group {groups} must divide both its {channels} input channels and its {outputs} outputs",
        )
        return [(*first[:axis], outputs, *self.output_sizes(first[axis + 1 :], window))] * len(bottoms)

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        p, (axis, window) = self.convolution_param, self.layout(bottoms[0])
        channels = example(bottoms[0][axis])
        bias = WeightSpec((self.outputs_and_groups(channels)[0],), p.bias_filler)
        return [self.filters(channels, window), bias][: 1 + p.bias_term]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        axis, window = self.layout(bottoms[0].shape)
        tops = []
        for x in bottoms:
            images = x.reshape(-1, *x.shape[axis:])
            y = self.slide(images, weights[0], window, examples(self.output_sizes(images.shape[2:], window)))
            if weights[1:]:
                y += weights[1].reshape(-1, *[1] * len(window.kernel))
            tops.append(y.reshape(x.shape[:axis] + y.shape[1:]))
        return tops

    def slide(self, x: Array, filters: Array, window: Window, sizes: tuple[int, ...]) -> Array:
        """Caffe's way: unroll the windows into columns, then one matrix product for each group."""
        outputs, groups = self.outputs_and_groups(x.shape[1])
        matrices, axes = filters.reshape(groups, outputs // groups, -1), len(sizes)
        if not sizes:
            return np.asarray(matrices @ x.reshape(len(x), groups, -1, 1)).reshape(len(x), outputs)
        unrolled = np.moveaxis(window.views(x, sizes), range(2, 2 + axes), range(-axes, 0))
        y = np.empty((len(x), outputs, *sizes), np.float32)
        rows = max(1, _BAND_VALUES * sizes[0] // max(1, unrolled.size))
        for start in range(0, sizes[0], rows):
            band = unrolled[(slice(None),) * (2 + axes) + (slice(start, start + rows),)]
            target = y[:, :, start : start + rows]
            columns = band.reshape(len(x), groups, matrices.shape[2], math.prod(target.shape[2:]))
            target[...] = (matrices @ columns).reshape(target.shape)
        return y

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        axis, window = self.layout(bottoms[0].known_shape)
        outputs, groups = self.outputs_and_groups(example(bottoms[0].known_shape[axis]))
        if axis == 1 and window.kernel:
            return [self.emit(g, x, weights, window, groups) for x in bottoms]
        # ONNX wants exactly one batch axis and at least one spatial one.
        unit = [] if window.kernel else [1]
        weights = [weights[0].reshape(*weights[0].shape, *unit), *weights[1:]]
        tops = []
        for x in bottoms:
            sizes = g.sizes(x)
            images = g.reshape(x, [-1, *sizes[axis:], *unit])
            y = self.emit(g, images, weights, Window((1,), (1,), (0,), (1,)) if unit else window, groups)
            rest = g.vector([outputs]) if unit else g.op("Shape", y, start=1)
            tops.append(g.op("Reshape", y, g.op("Concat", g.vector(sizes[:axis]), rest, axis=0) if axis else rest))
        return tops

    def emit(self, g: Graph, x: Value, weights: list[Weights], window: Window, groups: int) -> Value:
        return g.op("Conv", x, *weights, **_attributes(window), group=groups)

    def filter_factors(self, filters: Weights, scale: Array) -> Array:
        return scale.reshape(-1, *[1] * (len(filters.shape) - 1))

    def absorber(self, bottom: Shape) -> Callable[[list[Weights], Array, Array], list[Weights]] | None:
        def absorb(weights: list[Weights], scale: Array, shift: Array) -> list[Weights]:
            return [weights[0].times(self.filter_factors(weights[0], scale)), absorbed_bias(weights, scale, shift)]

        return absorb if self.layout(bottom)[0] == 1 else None


def _attributes(window: Window) -> dict[str, tuple[int, ...]]:
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "pads": window.pad * 2,
        "dilations": window.dilation,
    }


@register
class Deconvolution(Convolution):
    """The transpose of a convolution. Weights of [in, out / group, *kernel]."""

    type_name = "Deconvolution"

    def output_sizes(self, inputs: Shape, window: Window) -> Shape:
        outputs = tuple(n * s + (e - s - 2 * p) for n, p, e, s in zip(inputs, window.pad, window.extent, window.stride))
        window.require_fit(inputs, outputs)
        return outputs

    def filters(self, channels: int, window: Window) -> WeightSpec:
        p = self.convolution_param
        overlap = max(1.0, math.prod(window.kernel) / math.prod(window.stride))
        return WeightSpec(
            (channels, p.num_output // p.group, *window.kernel), p.weight_filler, channels // p.group * overlap
        )

    def slide(self, x: Array, filters: Array, window: Window, sizes: tuple[int, ...]) -> Array:
        """Caffe's way: one matrix product for each group, then each column is added back into its window."""
        outputs, groups = self.outputs_and_groups(x.shape[1])
        depth, inputs = x.shape[1] // groups, x.shape[2:]
        columns = filters.reshape(groups, depth, -1).swapaxes(1, 2) @ x.reshape(
            len(x), groups, depth, math.prod(inputs)
        )
        columns = columns.reshape(len(x), outputs, *window.kernel, *inputs)
        y = np.zeros((len(x), outputs, *(size + 2 * pad for size, pad in zip(sizes, window.pad))), np.float32)
        for tap in np.ndindex(*window.kernel):
            places = (
                slice(t * d, t * d + (n - 1) * s + 1, s)
                for t, d, n, s in zip(tap, window.dilation, inputs, window.stride)
            )
            trailing(y, places)[...] += columns[(slice(None), slice(None), *tap)]
        return trailing(y, (slice(pad, pad + size) for size, pad in zip(sizes, window.pad)))

    def emit(self, g: Graph, x: Value, weights: list[Weights], window: Window, groups: int) -> Value:
        if max(window.stride) > 1 and max(window.dilation) > 1:
            # TensorRT cannot build both at once, so the dilation goes into the kernel as zeros.
            spread = np.zeros(weights[0].shape[:2] + window.extent, np.float32)
            trailing(spread, (slice(None, None, d) for d in window.dilation))[...] = weights[0].array()
            weights = [Weights.of(spread), *weights[1:]]
            window = window._replace(kernel=window.extent, dilation=(1,) * len(window.kernel))
        return g.op("ConvTranspose", x, *weights, **_attributes(window), group=groups)

    def filter_factors(self, filters: Weights, scale: Array) -> Array:
        groups = self.convolution_param.group
        by_input = np.repeat(scale.reshape(groups, -1), filters.shape[0] // groups, axis=0)
        return by_input.reshape(*by_input.shape, *[1] * (len(filters.shape) - 2))


@register
class DepthwiseConvolution(Convolution):
    """A Convolution under another name; it obeys `group`."""

    type_name = "DepthwiseConvolution"
    fork = "eric612/MobileNet-YOLO"


@register
class ConvolutionDepthwise(Convolution):
    """One filter a channel; `num_output` and `group` are ignored."""

    type_name = "ConvolutionDepthwise"
    fork = "BVLC pull request 5665"

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return channels, channels


@register
class NdConvolution(Convolution):
    type_name = "NdConvolution"
    fork = "chuckcho/video-caffe"
    convolution_param: NdConvolutionParameter  # type: ignore[assignment]


@register
class Im2col(Sliding):
    """Each window becomes channels, ordered by channel and then by place in the kernel."""

    type_name = "Im2col"
    convolution_param: ConvolutionParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        (axis, window), bottom = self.layout(bottoms[0]), bottoms[0]
        require(window.kernel, "it needs at least one spatial axis after `axis`")
        return [(*bottom[:axis], bottom[axis] * math.prod(window.kernel), *_slid_sizes(bottom[axis + 1 :], window))]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x, (axis, window) = bottoms[0], self.layout(bottoms[0].shape)
        top, axes = examples(self.shapes(x.shape)[0]), len(window.kernel)
        views = window.views(x.reshape(-1, *x.shape[axis:]), top[axis + 1 :])
        return [np.moveaxis(views, range(2, 2 + axes), range(-axes, 0)).reshape(top)]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, (axis, window) = bottoms[0], self.layout(bottoms[0].known_shape)
        sizes, unpadded = g.sizes(x), [0] * (axis + 1)
        padded = g.op("Pad", x, [*unpadded, *window.pad] * 2) if any(window.pad) else x
        outputs = [
            (n + (2 * p - e + s)) // s
            for n, p, e, s in zip(sizes[axis + 1 :], window.pad, window.extent, window.stride)
        ]
        for index in reversed(range(len(outputs))):
            taps = np.arange(window.kernel[index])[:, None] * window.dilation[index]
            padded = g.op(
                "Gather", padded, g.arange(outputs[index], "int64") * window.stride[index] + taps, axis=axis + 1 + index
            )
        pairs = range(axis + 1, axis + 1 + 2 * len(outputs))
        ordered = g.op("Transpose", padded, perm=[*range(axis + 1), *pairs[::2], *pairs[1::2]])
        return [g.reshape(ordered, [*sizes[:axis], sizes[axis] * math.prod(window.kernel), *outputs])]
