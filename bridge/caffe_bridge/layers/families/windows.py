"""The window that convolution and pooling slide over their input, as NumPy sees it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe_bridge.caffe.blocks import BlobShape, Engine
from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Dim, Shape, examples, show
from caffe_bridge.core.weights import Array
from caffe_bridge.support.errors import require


def trailing(x: Array, slices: Iterable[slice]) -> Array:
    """A view with these slices of the last axes."""
    index: Any = (..., *slices)
    view: Array = x[index]
    return view


class Window(NamedTuple):
    """One number for each spatial axis."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation))

    def checked(self) -> "Window":
        for name in ("kernel", "stride", "dilation"):
            require(
                all(size > 0 for size in getattr(self, name)),
                f"its {name} is {show(getattr(self, name))}; give a size above 0 for every axis",
            )
        require(all(size >= 0 for size in self.pad), "its pad must not be negative")
        return self

    def require_fit(self, inputs: Shape, outputs: Sequence[Dim]) -> None:
        require(
            all(size > 0 for size in examples(outputs)),
            f"kernel {show(self.extent)} with pad {show(self.pad)} leaves nothing of input {show(inputs)}; "
            "check the input shape",
        )

    def views(self, x: Array, outputs: Sequence[int], fill: float = 0) -> Array:
        """[N, C, *outputs, *kernel]: every window of the padded input."""
        ends = [
            max(0, (o - 1) * s + e - n - p)
            for o, s, e, n, p in zip(outputs, self.stride, self.extent, x.shape[2:], self.pad)
        ]
        if any(self.pad) or any(ends):
            x = np.pad(x, [(0, 0), (0, 0), *zip(self.pad, ends)], constant_values=fill)
        every = sliding_window_view(x, self.extent, tuple(range(2, x.ndim)))  # type: ignore[call-overload, unused-ignore]
        starts = (slice(0, o * s, s) for o, s in zip(outputs, self.stride))
        return trailing(every, [*starts, *(slice(None, None, d) for d in self.dilation)])


def per_axis(
    name: str, values: Sequence[int], height: int | None, width: int | None, axes: int, default: int
) -> tuple[int, ...]:
    """A window's size, given once, or once for each axis, or as a height and a width."""
    if height is not None or width is not None:
        short = name.removesuffix("_size")
        require(axes == 2, f"{short}_h and {short}_w need two spatial axes, not {axes}; use {name}")
        require(not values, f"give {name}, or {short}_h and {short}_w, not both")
        return height or 0, width or 0
    require(len(values) in (0, 1, axes), f"give {name} once, or once for each of the {axes} spatial axes")
    return tuple(values) if len(values) == axes else (values[0] if values else default,) * axes


class WindowFields(Fields):
    kernel_h: UInt | None = None
    kernel_w: UInt | None = None
    stride_h: UInt | None = None
    stride_w: UInt | None = None
    pad_h: UInt | None = None
    pad_w: UInt | None = None
    engine: Engine = Engine.DEFAULT

    def sizes(
        self, axes: int, kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int], dilation: Sequence[int] = ()
    ) -> Window:
        return Window(
            per_axis("kernel_size", kernel, self.kernel_h, self.kernel_w, axes, 0),
            per_axis("stride", stride, self.stride_h, self.stride_w, axes, 1),
            per_axis("pad", pad, self.pad_h, self.pad_w, axes, 0),
            per_axis("dilation", dilation, None, None, axes, 1),
        ).checked()


class NdWindowFields(Fields):
    """How chuckcho/video-caffe writes a window."""

    kernel_shape: BlobShape
    stride_shape: BlobShape
    pad_shape: BlobShape
    engine: Engine = Engine.DEFAULT

    def window(self, axes: int) -> Window:
        kernel, stride, pad = (
            self.kernel_shape.dim,
            self.stride_shape.dim or (1,) * axes,
            self.pad_shape.dim or (0,) * axes,
        )
        require(
            len(kernel) == len(stride) == len(pad) == axes,
            f"kernel_shape, stride_shape and pad_shape take one dim for each of the {axes} spatial axes",
        )
        return Window(kernel, stride, pad, (1,) * axes).checked()
