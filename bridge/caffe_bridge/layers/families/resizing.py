"""Layers that crop a blob or enlarge it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import (
    Shape,
    axis_index,
    count,
    example,
    examples,
    fixed,
    require_equal,
    require_rank,
    show,
)
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer, Role, Site
from caffe_bridge.layers.families.indexing import checked_indices
from caffe_bridge.layers.families.windows import trailing
from caffe_bridge.layers.graph import Graph, Value, product
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require

# The same arithmetic serves a shape rule, an array's size and a size in the graph.
AnySize = Any


class CropParameter(Fields):
    axis: int = 2
    offset: tuple[UInt, ...] = ()


@register
class Crop(Layer):
    """Axes from `axis` on take the second bottom's sizes."""

    type_name = "Crop"
    bottom_count = (2, 2)
    moves_only = True
    crop_param: CropParameter

    def offsets(self, bottom: Shape) -> dict[int, int]:
        axes, given = range(axis_index(self.crop_param.axis, bottom), len(bottom)), self.crop_param.offset or (0,)
        require(len(given) in (1, len(axes)), f"give one offset, or one for each of the {len(axes)} cropped axes")
        return dict(zip(axes, itertools.cycle(given)))

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, model = bottoms
        offsets = self.offsets(bottom)
        require_rank(model, len(bottom))
        for axis, offset in offsets.items():
            require(
                example(model[axis]) + offset <= example(bottom[axis]),
                f"a crop of {show(model)} at offset {offset} does not fit in {show(bottom)}; check the input shape",
            )
        if not self.site.has("crop_param") and any(model[axis] != bottom[axis] for axis in offsets):
            self.warn(
                "with no crop_param it crops from offset 0, as BVLC Caffe does; "
                "the early FCN and HED forks worked out the offset themselves, so for their nets add crop_param { "
                "offset: N }"
            )
        return [tuple(model[axis] if axis in offsets else size for axis, size in enumerate(bottom))]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x, model = bottoms
        return [trailing(x, (slice(start, start + model.shape[axis]) for axis, start in self.offsets(x.shape).items()))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, model = bottoms
        offsets, sizes = self.offsets(x.known_shape), g.sizes(model)
        stops = g.vector([sizes[axis] + start for axis, start in offsets.items()])
        return [g.op("Slice", x, list(offsets.values()), stops, list(offsets))]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return self.offsets(bottom)

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return wide_bottoms[0]


class CropCenterParameter(Fields):
    crop_size: tuple[UInt, ...] = ()


@register
class CropCenter(Layer):
    """Takes `crop_size` off both ends of each axis."""

    type_name = "CropCenter"
    fork = "lltcggie/caffe"
    moves_only = True
    crop_center_param: CropCenterParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, margins = bottoms[0], self.crop_center_param.crop_size
        require(len(margins) == len(bottom), f"it takes one crop_size for each axis of {show(bottom)}")
        top = tuple(size - 2 * margin for size, margin in zip(bottom, margins))
        require(all(size > 0 for size in examples(top)), f"it leaves nothing of {show(bottom)}; check the input shape")
        return [top]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [bottoms[0][tuple(slice(margin, -margin or None) for margin in self.crop_center_param.crop_size)]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        axes = list(self.mixed_axes(bottoms[0].known_shape))
        margins = [self.crop_center_param.crop_size[axis] for axis in axes]
        return [g.op("Slice", bottoms[0], margins, [-margin for margin in margins], axes)] if axes else bottoms

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return [axis for axis, margin in enumerate(self.crop_center_param.crop_size) if margin]


class InterpParameter(Fields):
    height: int | None = None
    width: int | None = None
    zoom_factor: int | None = None
    shrink_factor: int | None = None
    pad_beg: int = 0
    pad_end: int = 0


@register
class Interp(Layer):
    """Bilinear, with the corners aligned. Negative pads crop first."""

    type_name = "Interp"
    fork = "hszhao/PSPNet"
    limits = "One bottom"
    interp_param: InterpParameter

    def resized(self, size: AnySize, axis: int) -> AnySize:
        p = self.interp_param
        if (p.zoom_factor is None) == (p.shrink_factor is None) and p.height is not None and p.width is not None:
            return (p.height, p.width)[axis]
        require(p.zoom_factor or p.shrink_factor, "interp_param needs zoom_factor, shrink_factor, or height and width")
        shrink, zoom = p.shrink_factor or 1, p.zoom_factor or 1
        return (size + (p.pad_beg + p.pad_end - 1)) // shrink * zoom + 1

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p, bottom = self.interp_param, bottoms[0]
        require_rank(bottom, 4, 4)
        require(max(p.pad_beg, p.pad_end) <= 0, "pad_beg and pad_end must not be above 0")
        require(
            all(factor is None or factor > 0 for factor in (p.zoom_factor, p.shrink_factor)),
            "its factors must be above 0",
        )
        sizes = [self.resized(size, axis) for axis, size in enumerate(bottom[2:])]
        require(
            min(examples(bottom[2:])) + p.pad_beg + p.pad_end > 0 < min(examples(sizes)),
            f"it leaves nothing of {show(bottom)}",
        )
        return [(*bottom[:2], *sizes)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, x = self.interp_param, bottoms[0]
        y = x[:, :, -p.pad_beg : p.pad_end or None, -p.pad_beg : p.pad_end or None]
        for axis in (3, 2):
            have, want = y.shape[axis], self.resized(x.shape[axis], axis - 2)
            places = np.arange(want, dtype=np.float32) * np.float32((have - 1) / max(want - 1, 1))
            low = np.minimum(places.astype(np.int64), have - 1)
            share = (places - low).astype(np.float32).reshape(-1, *[1] * (3 - axis))
            y = y.take(low, axis) * (1 - share) + y.take(np.minimum(low + 1, have - 1), axis) * share
        return [y]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, x = self.interp_param, bottoms[0]
        sizes = g.sizes(x)
        target = g.vector([*sizes[:2], *(self.resized(size, axis) for axis, size in enumerate(sizes[2:]))])
        if p.pad_beg or p.pad_end:
            x = g.op("Slice", x, [-p.pad_beg] * 2, [p.pad_end or 2**31 - 1] * 2, [2, 3])
        return [g.op("Resize", x, None, None, target, mode="linear", coordinate_transformation_mode="align_corners")]


class NearestParameter(Fields):
    scale: int = 1


@register
class NearestUpsample(Layer):
    """Repeats each value `scale` times down and across."""

    type_name = "Upsample"
    fork = "eric612/MobileNet-YOLO"
    recognised_by = "one bottom"
    moves_only = True
    upsample_param: NearestParameter

    @classmethod
    def claims(cls, site: Site) -> bool:
        return len(site.bottoms) == 1

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, scale = bottoms[0], self.upsample_param.scale
        require_rank(bottom, 4, 4)
        require(scale > 0, f"scale must be above 0, not {scale}")
        return [(*bottom[:2], bottom[2] * scale, bottom[3] * scale)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [bottoms[0].repeat(self.upsample_param.scale, axis=2).repeat(self.upsample_param.scale, axis=3)]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        # Sampling at the centres keeps a scale such as 1/3 from rounding to the wrong neighbour.
        scales = g.constant(np.array([1, 1, *[self.upsample_param.scale] * 2]), "float32")
        return [g.op("Resize", bottoms[0], None, scales, mode="nearest")]


class UnpoolParameter(Fields):
    scale: UInt | None = None
    scale_h: UInt | None = None
    scale_w: UInt | None = None
    pad_out_h: bool = False
    pad_out_w: bool = False
    upsample_h: UInt | None = None
    upsample_w: UInt | None = None


@register
class Unpool(Layer):
    """Zeros, with each value written where its pooling mask says."""

    type_name = "Upsample"
    fork = "alexgkendall/caffe-segnet"
    recognised_by = "two bottoms"
    bottom_count = (2, 2)
    upsample_param: UnpoolParameter

    @classmethod
    def claims(cls, site: Site) -> bool:
        return len(site.bottoms) == 2

    def resized(self, size: AnySize, axis: int) -> AnySize:
        p = self.upsample_param
        given, scale, trim = ((p.upsample_h, p.scale_h, p.pad_out_h), (p.upsample_w, p.scale_w, p.pad_out_w))[axis]
        return given or size * (scale or p.scale or 2) - int(trim)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p, bottom = self.upsample_param, bottoms[0]
        require_rank(bottom, 4, 4)
        require_equal(bottom, bottoms[1], "the shapes of the values and the mask")
        require(
            bool(p.upsample_h) == bool(p.upsample_w) and bool(p.scale_h) == bool(p.scale_w),
            "give a height and a width together",
        )
        if p.upsample_h or p.pad_out_h or p.pad_out_w:
            fixed(count(bottom[2:]), "the size of a plane")
        return [(*bottom[:2], self.resized(bottom[2], 0), self.resized(bottom[3], 1))]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x, mask = bottoms
        top = examples(self.shapes(x.shape, mask.shape)[0])
        planes = np.zeros((top[0] * top[1], top[2] * top[3]), np.float32)
        places = checked_indices(mask, planes.shape[1], "mask").reshape(len(planes), -1)
        np.put_along_axis(planes, places, x.reshape(places.shape), axis=1)
        return [planes.reshape(top)]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, mask = bottoms
        samples, channels, *inputs = g.sizes(x)
        sizes = [self.resized(size, axis) for axis, size in enumerate(inputs)]
        places, values = g.cast(g.reshape(mask, [0, 0, -1]), "int32"), g.reshape(x, [0, 0, -1])
        planes = g.op("ScatterElements", g.full([samples, channels, product(sizes)], 0), places, values, axis=2)
        return [g.reshape(planes, [0, 0, *sizes])]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {1: Role("index", (example(count(self.shapes(*bottoms)[0][2:])),))}

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return wide_bottoms[0]
