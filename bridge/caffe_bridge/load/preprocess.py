"""Preprocessing as a layer in front of the net, so that it is converted and verified like any other."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from caffe_bridge.caffe import caffemodel
from caffe_bridge.caffe.prototxt import Message
from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import Shape, count, example, fixed, show
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.inputs import arrays
from caffe_bridge.layers.base import Layer, Site
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.support.errors import BridgeError, Refusal, require


def is_wanted(options: Options) -> bool:
    return bool(options.mean or options.scale or options.swap_rb) or (options.layout, options.input_type) != (
        "nchw",
        "float32",
    )


def is_picture(shape: Shape) -> bool:
    return len(shape) >= 4 and count(shape[2:]) != 1


def read_mean(options: Options) -> Array:
    """One value, one for each channel, or an image of [C, H, W]."""
    if not isinstance(options.mean, str | os.PathLike):
        return np.array(options.mean or [0], np.float32)
    path = Path(options.mean)
    if arrays.is_numpy_file(path):
        mean = next(iter(arrays.read(path).values())).astype(np.float32)
    else:
        blob = caffemodel.read_blob(path)
        if not (blob.is_whole and blob.shape):
            raise BridgeError(
                f"{path}: is not a mean file; give a .binaryproto or .npy, or numbers such as 104,117,123"
            )
        mean = blob.values.reshape(*blob.shape).array()
    if mean.size == 0 or not np.isfinite(mean).all():
        raise BridgeError(f"{path}: a mean must hold finite numbers")
    if mean.size == max(mean.shape, default=1):
        return mean.reshape(-1)
    return mean[0] if mean.ndim == 4 and len(mean) == 1 else mean[None] if mean.ndim == 2 else mean


class Preprocess(Layer):
    """What the caller feeds becomes float NCHW in the net's channel order, and then (x - mean) * scale."""

    type_name = "Preprocess"

    def __init__(self, options: Options, mean: Array, shape: Shape) -> None:
        self._site = Site(("",), 1, Message(), options)
        self.is_channels_last = options.layout == "nhwc"
        require(len(shape) >= 2, f"preprocessing needs an input with channels, not {show(shape)}")
        require(
            not self.is_channels_last or len(shape) == 4,
            f"--layout nhwc needs an input of four axes, not {show(shape)}",
        )
        channels = fixed(shape[1], "the number of channels")
        require(not options.swap_rb or channels in (3, 4), f"--swap-rb needs 3 or 4 channels, not {channels}")
        self.order = [2, 1, 0, 3][:channels] if options.swap_rb else None
        self.mean = _per_channel(mean, shape, "--mean") if mean.ndim == 1 else _centre(mean, shape)
        self.scale = _per_channel(np.array(options.scale or [1], np.float32), shape, "--scale")
        self.fed_shape = (shape[0], *shape[2:], shape[1]) if self.is_channels_last else shape

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        fed = bottoms[0]
        return [(fed[0], fed[3], *fed[1:3]) if self.is_channels_last else fed]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x = np.moveaxis(bottoms[0], -1, 1) if self.is_channels_last else bottoms[0]
        return [((x[:, self.order] if self.order else x).astype(np.float32) - self.mean) * self.scale]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        # TensorRT allows nothing but a Cast on uint8, so that comes first.
        x = g.cast(bottoms[0])
        x = g.op("Transpose", x, perm=[0, 3, 1, 2]) if self.is_channels_last else x
        x = g.op("Gather", x, self.order, axis=1) if self.order else x
        x = x - self.mean if self.mean.any() else x
        return [x * self.scale if (self.scale != 1).any() else x]

    def needs_fp32(self) -> bool:
        return True

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return ()


def _per_channel(values: Array, shape: Shape, option: str) -> Array:
    require(np.isfinite(values).all(), f"{option} takes finite numbers")
    require(
        len(values) in (1, shape[1]),
        f"{option} has {len(values)} values; give one, or one for each of the {shape[1]} channels",
    )
    return values.reshape(-1, *[1] * (len(shape) - 2))


def _centre(mean: Array, shape: Shape) -> Array:
    """Caffe crops a larger mean image at its centre."""
    if not all(isinstance(size, int) for size in shape[2:]):
        raise Refusal(
            "a mean image fixes the input's size; give one mean value for each channel, or keep the size fixed"
        )
    sizes = [example(size) for size in shape[2:]]
    require(
        mean.ndim == len(shape) - 1
        and len(mean) == shape[1]
        and all(have >= want for have, want in zip(mean.shape[1:], sizes)),
        f"the mean image is {show(mean.shape)}, but must be {show(shape[1:])} or larger, channels first",
    )
    return mean[
        (
            slice(None),
            *(slice((have - want) // 2, (have - want) // 2 + want) for have, want in zip(mean.shape[1:], sizes)),
        )
    ]
