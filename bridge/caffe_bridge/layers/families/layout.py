"""Layers that rearrange values and compute none."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from caffe_bridge.caffe.blocks import BlobShape
from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import (
    Dim,
    Shape,
    axis_index,
    count,
    example,
    examples,
    fixed,
    is_batch,
    require_equal,
    require_rank,
    show,
)
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import MANY, Layer
from caffe_bridge.layers.graph import Graph, Size, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import counted, require


class Moving(Layer):
    moves_only = True

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return ()


@register
class Split(Moving):
    type_name = "Split"
    top_count = (1, MANY)
    shares_memory = True

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        return [bottoms[0]] * self.site.tops

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return bottoms * self.site.tops

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return bottoms * self.site.tops


@register
class Silence(Moving):
    """Reads blobs so that they are not outputs."""

    type_name = "Silence"
    bottom_count = (1, MANY)
    top_count = (0, 0)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        return []

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return []

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return []


class ReshapeParameter(Fields):
    shape: BlobShape
    axis: int = 0
    num_axes: int = -1


@register
class Reshape(Moving):
    """Replaces `num_axes` axes from `axis` on. A 0 copies the bottom's size at that place, and one -1 is inferred."""

    type_name = "Reshape"
    limits = "A varying batch needs `dim: 0` or `dim: -1` first"
    shares_memory = True
    reshape_param: ReshapeParameter

    def span(self, rank: int) -> tuple[int, int]:
        p = self.reshape_param
        start = p.axis if p.axis >= 0 else rank + p.axis + 1
        stop = rank if p.num_axes == -1 else start + p.num_axes
        require(
            0 <= start <= stop <= rank, f"axis {p.axis} and num_axes {p.num_axes} do not fit a bottom of {rank} axes"
        )
        return start, stop

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, dims = bottoms[0], self.reshape_param.shape.dim
        start, stop = self.span(len(bottom))
        require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, "its dims must be sizes, 0, or at most one -1")
        require(0 not in dims[len(bottom) - start :], f"a dim of 0 has no axis to copy in a bottom of {show(bottom)}")
        require(
            not (start == 0 < stop and is_batch(bottom[0]) and (not dims or dims[0] > 0)),
            "it pins the first axis to a number, which would run the samples of a varying batch together; "
            "write `dim: 0` for that axis, or keep the batch fixed",
        )
        top = [*bottom[:start], *(size or bottom[start + index] for index, size in enumerate(dims)), *bottom[stop:]]
        if -1 in dims:
            top[start + dims.index(-1)] = count(bottom) // count(size for size in top if size != -1)
        require(
            example(count(top)) == example(count(bottom)),
            f"a bottom of {show(bottom)} does not fill the shape {show(dims)}; check the input shape",
        )
        if count(top) != count(bottom) and -1 not in dims:
            fixed(count(bottom), "the number of values")
        return [tuple(top)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [bottoms[0].reshape(examples(self.shapes(bottoms[0].shape)[0]))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x = bottoms[0]
        (start, stop), [top] = self.span(x.rank), self.shapes(x.known_shape)
        sizes = [*[0] * start, *self.reshape_param.shape.dim, *g.sizes(x)[stop:]]
        return [g.reshape(x, [known if isinstance(known, int) else size for known, size in zip(top, sizes)])]


class FlattenParameter(Fields):
    axis: int = 1
    end_axis: int = -1


@register
class Flatten(Moving):
    """Merges `axis` through `end_axis`; the result need not have two axes."""

    type_name = "Flatten"
    shares_memory = True
    flatten_param: FlattenParameter

    def span(self, bottom: Shape) -> tuple[int, int]:
        start, last = (
            axis_index(self.flatten_param.axis, bottom),
            axis_index(self.flatten_param.end_axis, bottom, "end_axis"),
        )
        require(start <= last + 1, "end_axis must not come before axis")
        return start, last + 1

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, (start, stop) = bottoms[0], self.span(bottoms[0])
        return [(*bottom[:start], count(bottom[start:stop]), *bottom[stop:])]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [bottoms[0].reshape(examples(self.shapes(bottoms[0].shape)[0]))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x = bottoms[0]
        (start, stop), [top] = self.span(x.known_shape), self.shapes(x.known_shape)
        return [g.reshape(x, [*[0] * start, top[start] if isinstance(top[start], int) else -1, *g.sizes(x)[stop:]])]  # type: ignore[list-item]


class AlongAxis(Moving):
    def axis(self, bottom: Shape) -> int:
        raise NotImplementedError

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return [self.axis(bottom)]


def _axis_or_old_name(bottom: Shape, axis: int | None, old: int | None, old_name: str) -> int:
    require(axis is None or old is None, f"give axis or {old_name}, not both")
    return axis_index(next(each for each in (axis, old, 1) if each is not None), bottom)


def resized(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class ConcatParameter(Fields):
    axis: int | None = None
    concat_dim: UInt | None = None


@register
class Concat(AlongAxis):
    type_name = "Concat"
    bottom_count = (1, MANY)
    concat_param: ConcatParameter

    def axis(self, bottom: Shape) -> int:
        return _axis_or_old_name(bottom, self.concat_param.axis, self.concat_param.concat_dim, "concat_dim")

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        first, axis = bottoms[0], self.axis(bottoms[0])
        total = first[axis]
        for other in bottoms[1:]:
            require_rank(other, len(first), len(first))
            require_equal(resized(first, axis, other[axis]), other, f"the bottoms' shapes, but for axis {axis},")
            total = total + other[axis]
        return [resized(first, axis, total)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [np.concatenate(bottoms, self.axis(bottoms[0].shape))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return [g.op("Concat", *bottoms, axis=self.axis(bottoms[0].known_shape))] if bottoms[1:] else bottoms


class SliceParameter(Fields):
    axis: int | None = None
    slice_dim: UInt | None = None
    slice_point: tuple[UInt, ...] = ()


@register
class Slice(AlongAxis):
    """Cuts at each `slice_point`, or into equal parts."""

    type_name = "Slice"
    top_count = (1, MANY)
    slice_param: SliceParameter

    def axis(self, bottom: Shape) -> int:
        return _axis_or_old_name(bottom, self.slice_param.axis, self.slice_param.slice_dim, "slice_dim")

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        bottom, axis, points, tops = bottoms[0], self.axis(bottoms[0]), self.slice_param.slice_point, self.site.tops
        if not points:
            require(
                example(bottom[axis]) % tops == 0,
                f"{bottom[axis]} values do not divide among {tops} tops; give slice_point",
            )
            return [resized(bottom, axis, bottom[axis] // tops)] * tops
        require(len(points) == tops - 1, f"{tops} tops need {counted(tops - 1, 'slice_point')}, not {len(points)}")
        lengths = [*(stop - start for start, stop in itertools.pairwise((0, *points))), bottom[axis] - points[-1]]
        require(min(examples(lengths)) > 0, f"its slice points must rise and lie inside axis {axis} of {show(bottom)}")
        return [resized(bottom, axis, length) for length in lengths]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return list(np.split(bottoms[0], self.slice_param.slice_point or self.site.tops, self.axis(bottoms[0].shape)))

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, axis, tops = bottoms[0], self.axis(bottoms[0].known_shape), self.site.tops
        if tops == 1:
            return bottoms
        size = g.sizes(x)[axis]
        points: Sequence[Size] = self.slice_param.slice_point or [size // tops * index for index in range(1, tops)]
        return [g.slice(x, axis, start, stop) for start, stop in zip([0, *points], [*points, None])]


class TileParameter(Fields):
    axis: int = 1
    tiles: int = 0


@register
class Tile(AlongAxis):
    type_name = "Tile"
    tile_param: TileParameter

    def axis(self, bottom: Shape) -> int:
        return axis_index(self.tile_param.axis, bottom)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        axis = self.axis(bottoms[0])
        require(self.tile_param.tiles > 0, "tile_param needs tiles above 0")
        return [resized(bottoms[0], axis, bottoms[0][axis] * self.tile_param.tiles)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [np.concatenate(bottoms * self.tile_param.tiles, self.tile_param.axis)]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x = bottoms[0]
        return [
            g.op(
                "Tile", x, [self.tile_param.tiles if axis == self.axis(x.known_shape) else 1 for axis in range(x.rank)]
            )
        ]


class Permuting(Moving):
    def order(self, rank: int) -> list[int]:
        raise NotImplementedError

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        order = self.order(len(bottoms[0]))
        require(
            sorted(order) == list(range(len(bottoms[0]))), f"{order} is not an order of the axes of {show(bottoms[0])}"
        )
        return [tuple(bottoms[0][axis] for axis in order)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [bottoms[0].transpose(self.order(bottoms[0].ndim))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        order = self.order(bottoms[0].rank)
        return bottoms if order == sorted(order) else [g.op("Transpose", bottoms[0], perm=order)]


class PermuteParameter(Fields):
    order: tuple[UInt, ...] = ()


@register
class Permute(Permuting):
    """Axes that `order` leaves out follow in rising order."""

    type_name = "Permute"
    fork = "weiliu89/caffe"
    permute_param: PermuteParameter

    def order(self, rank: int) -> list[int]:
        return [*self.permute_param.order, *(axis for axis in range(rank) if axis not in self.permute_param.order)]


@register
class Transpose(Permuting):
    type_name = "Transpose"
    fork = "senlinuc/caffe_ocr"
    transpose_param: BlobShape

    def order(self, rank: int) -> list[int]:
        return list(self.transpose_param.dim)


def lower_reversed(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    return g.op("Slice", x, [-1] * len(axes), [-(2**31)] * len(axes), list(axes), [-1] * len(axes)) if axes else x


class Reversing(Moving):
    def shapes(self, *bottoms: Shape) -> list[Shape]:
        self.mixed_axes(bottoms[0])
        return [bottoms[0]]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [np.flip(bottoms[0], tuple(self.mixed_axes(bottoms[0].shape)))]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return [lower_reversed(g, bottoms[0], list(self.mixed_axes(bottoms[0].known_shape)))]


class ReverseParameter(Fields):
    axis: UInt = 0


@register
class Reverse(Reversing):
    type_name = "Reverse"
    fork = "senlinuc/caffe_ocr"
    reverse_param: ReverseParameter

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return [axis_index(self.reverse_param.axis, bottom)]


class FlipParameter(Fields):
    flip_width: bool = True
    flip_height: bool = False


@register
class Flip(Reversing):
    type_name = "Flip"
    fork = "happynear/caffe-windows"
    flip_param: FlipParameter

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        require_rank(bottom, 1, 4)
        chosen = {2: self.flip_param.flip_height, 3: self.flip_param.flip_width}
        return [axis for axis in range(len(bottom)) if chosen.get(axis)]


class ShuffleChannelParameter(Fields):
    group: UInt = 1


@register
class ShuffleChannel(Layer):
    """The channels are seen as [group, C / group] and transposed."""

    type_name = "ShuffleChannel"
    fork = "farmingyard/ShuffleNet"
    moves_only = True
    shuffle_channel_param: ShuffleChannelParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require_rank(bottoms[0], 2)
        group, channels = self.shuffle_channel_param.group, fixed(bottoms[0][1], "the number of channels")
        require(group and channels % group == 0, f"group {group} must divide its {channels} channels")
        return [bottoms[0]]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x = bottoms[0]
        return [x[:, np.arange(x.shape[1]).reshape(self.shuffle_channel_param.group, -1).T.ravel()]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        x, group = bottoms[0], self.shuffle_channel_param.group
        grouped = g.reshape(x, [0, group, example(x.known_shape[1]) // group, -1])
        return [g.reshape(g.op("Transpose", grouped, perm=[0, 2, 1, 3]), g.sizes(x))]
