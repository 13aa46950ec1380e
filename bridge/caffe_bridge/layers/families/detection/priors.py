"""The default boxes of single-shot detectors. They depend on shapes alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, count, require_rank
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer
from caffe_bridge.layers.graph import Graph, Size, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require


class GridFields(Fields):
    clip: bool = False
    variance: tuple[float, ...] = ()
    img_size: UInt | None = None
    img_h: UInt | None = None
    img_w: UInt | None = None
    step: float | None = None
    step_h: float | None = None
    step_w: float | None = None
    offset: float = 0.5

    def box_sizes(self) -> list[tuple[float, float]]:
        """The width and height of each box in a cell."""
        raise NotImplementedError

    def pair(self, name: str, short: str) -> tuple[float, float] | None:
        """A width and height that the prototxt gives as one number or as two."""
        both, width, height = getattr(self, name), getattr(self, f"{short}_w"), getattr(self, f"{short}_h")
        if both is None and width is None and height is None:
            return None
        require(
            both is None or (width is None and height is None), f"give {name}, or {short}_h and {short}_w, not both"
        )
        pair = (width or 0, height or 0) if both is None else (both, both)
        require(min(pair) > 0, f"{name}, or both {short}_h and {short}_w, must be above 0")
        return pair


class PriorBoxParameter(GridFields):
    min_size: tuple[float, ...] = ()
    max_size: tuple[float, ...] = ()
    aspect_ratio: tuple[float, ...] = ()
    flip: bool = True

    def box_sizes(self) -> list[tuple[float, float]]:
        require(self.min_size, "prior_box_param needs a min_size")
        require(
            all(0 < size < 2**31 for size in self.min_size + self.max_size + self.aspect_ratio),
            "its sizes and aspect ratios must be above 0",
        )
        require(len(self.max_size) in (0, len(self.min_size)), "give a max_size for each min_size, or none")
        ratios = [1.0]
        for ratio in self.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        sizes: list[tuple[float, float]] = []
        # The fork truncates both sizes to whole numbers.
        for index, side in enumerate(map(int, self.min_size)):
            sizes.append((side, side))
            if self.max_size:
                require(self.max_size[index] > self.min_size[index], "each max_size must be above its min_size")
                middle = math.sqrt(side * int(self.max_size[index]))
                sizes.append((middle, middle))
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes


class ClusteredParameter(GridFields):
    width: tuple[float, ...] = ()
    height: tuple[float, ...] = ()
    # The fork accepts this field here and never reads it.
    flip: bool = True

    def box_sizes(self) -> list[tuple[float, float]]:
        require(
            self.width and len(self.width) == len(self.height), "it needs a height for each width, and at least one"
        )
        require(min(self.width + self.height) > 0, "its widths and heights must be above 0")
        return list(zip(self.width, self.height))


def lower_cells(g: Graph, height: Size, width: Size) -> Value:
    """[H * W, 1, 4]: each cell's column, row, column, row."""
    columns = g.reshape(g.arange(width), [1, -1, 1]) * np.array([1.0, 0, 1, 0])
    rows = g.reshape(g.arange(height), [-1, 1, 1]) * np.array([0, 1.0, 0, 1])
    return g.reshape(columns + rows, [-1, 1, 4])


@register
class PriorBox(Layer):
    """[1, 2, H * W * boxes * 4] for any batch: corners as shares of the image, then their variances."""

    type_name = "PriorBox"
    fork = "weiliu89/caffe"
    bottom_count = (2, 2)
    prior_box_param: PriorBoxParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p = self.prior_box_param
        require(len(p.variance) in (0, 1, 4) and all(each > 0 for each in p.variance), "give 1 or 4 variances, above 0")
        p.pair("img_size", "img")
        p.pair("step", "step")
        for bottom in bottoms:
            require_rank(bottom, 4, 4)
        return [(1, 2, count(bottoms[0][2:]) * len(p.box_sizes()) * 4)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, (height, width) = self.prior_box_param, bottoms[0].shape[2:]
        image = np.array(p.pair("img_size", "img") or bottoms[1].shape[:1:-1])
        step = np.array(p.pair("step", "step") or image / (width, height))
        centres = (np.stack(np.meshgrid(range(width), range(height)), axis=-1).reshape(-1, 1, 2) + p.offset) * step
        halves = np.array(p.box_sizes()) / 2
        corners = np.concatenate([(centres - halves) / image, (centres + halves) / image], axis=-1).ravel()
        return [
            np.stack([corners.clip(0, 1) if p.clip else corners, np.resize(p.variance or 0.1, corners.shape)])[None]
        ]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, (height, width) = self.prior_box_param, g.sizes(bottoms[0])[2:]

        def per_corner(given: tuple[float, float] | None, otherwise: Callable[[], Value]) -> Value:
            return g.constant(np.array(given * 2, np.float32)) if given else otherwise()

        image = per_corner(p.pair("img_size", "img"), lambda: g.cast(g.vector(g.sizes(bottoms[1])[:1:-1] * 2)))
        step = per_corner(p.pair("step", "step"), lambda: image / g.cast(g.vector([width, height] * 2)))
        reach = np.array([(-w / 2, -h / 2, w / 2, h / 2) for w, h in p.box_sizes()])
        corners = ((lower_cells(g, height, width) + p.offset) * step + reach) / image
        both = g.op("Clip", corners, 0, 1) if p.clip else corners, corners * 0 + np.array(p.variance or [0.1])
        return [g.op("Concat", *(g.reshape(half, [1, 1, -1]) for half in both), axis=1)]

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return True


@register
class PriorBoxClustered(PriorBox):
    """As PriorBox, with each box's width and height given."""

    type_name = "PriorBoxClustered"
    fork = "opencv/training_toolbox_caffe"
    prior_box_param: ClusteredParameter  # type: ignore[assignment]
