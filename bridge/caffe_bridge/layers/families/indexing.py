"""Layers that find indices or follow them. Caffe holds every index as a float."""

from collections.abc import Iterable, Sequence

import numpy as np

from caffe_bridge.caffe.blocks import Filler
from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import (
    Shape,
    Varying,
    axis_index,
    count,
    example,
    examples,
    require_equal,
    require_rank,
    show,
)
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import MANY, Layer, Role, WeightSpec
from caffe_bridge.layers.families.layout import lower_reversed, resized
from caffe_bridge.layers.graph import Graph, Value, product
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import Refusal, require


def checked_indices(values: Array, limit: int, what: str) -> Array:
    outside = values[~((values > -1) & (values < limit))]
    if outside.size:
        raise Refusal(f"its {what} holds {outside.flat[0]:g}, outside 0 to {limit - 1}; check the input")
    return values.astype(np.int64)


class ArgMaxParameter(Fields):
    out_max_val: bool = False
    top_k: UInt = 1
    axis: int | None = None


@register
class ArgMax(Layer):
    """The best `top_k`, best first; a tie goes to the highest index. With no `axis`, over each whole sample."""

    type_name = "ArgMax"
    limits = "TensorRT builds `top_k` up to 3840"
    argmax_param: ArgMaxParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p, bottom = self.argmax_param, bottoms[0]
        require_rank(bottom, 1)
        choices = example(count(bottom[1:]) if p.axis is None else bottom[axis_index(p.axis, bottom)])
        require(1 <= p.top_k <= choices, f"top_k must be from 1 to {choices}, not {p.top_k}")
        if p.axis is None:
            return [(bottom[0], 1 + p.out_max_val, p.top_k, *[1] * (len(bottom) - 3))]
        return [resized(bottom, p.axis % len(bottom), p.top_k)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, top = self.argmax_param, examples(self.shapes(bottoms[0].shape)[0])
        x, axis = (bottoms[0].reshape(len(bottoms[0]), -1), 1) if p.axis is None else (bottoms[0], p.axis)
        best = np.argsort(x, axis, kind="stable").take(-1 - np.arange(p.top_k), axis)
        if not p.out_max_val:
            return [best.reshape(top)]
        values = np.take_along_axis(x, best, axis)
        return [np.concatenate([best, values], axis=1).reshape(top) if p.axis is None else values]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, x, sizes = self.argmax_param, bottoms[0], g.sizes(bottoms[0])
        axis, choices = (1, product(sizes[1:])) if p.axis is None else (p.axis % x.rank, sizes[p.axis])
        rows = g.op("Flatten", x) if p.axis is None else x
        if p.top_k == 1:
            values, best = g.op("ReduceMax", rows, axes=[axis]), g.op("ArgMax", rows, axis=axis, select_last_index=1)
        else:
            # TopK gives a tie to the lowest index, so it looks from the other end.
            values, from_end = g.ops("TopK", 2, lower_reversed(g, rows, [axis]), [p.top_k], axis=axis)
            best = (choices - 1) - from_end
        if p.axis is not None:
            return [values if p.out_max_val else g.cast(best)]
        both = g.op("Concat", g.cast(best), values, axis=1) if p.out_max_val else g.cast(best)
        return [g.reshape(both, [0, *examples(self.shapes(x.known_shape)[0][1:])])]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return range(1, len(bottom)) if self.argmax_param.axis is None else [self.argmax_param.axis % len(bottom)]

    def makes_a_choice(self) -> bool:
        return True

    def index_tops(self) -> Sequence[int]:
        return [] if self.argmax_param.out_max_val and self.argmax_param.axis is not None else [0]


class EmbedParameter(Fields):
    num_output: UInt = 0
    input_dim: UInt = 0
    bias_term: bool = True
    weight_filler: Filler
    bias_filler: Filler


@register
class Embed(Layer):
    """A row of the weights for each index."""

    type_name = "Embed"
    is_heavy = True
    embed_param: EmbedParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require(
            self.embed_param.num_output and self.embed_param.input_dim, "embed_param needs num_output and input_dim"
        )
        return [(*bottoms[0], self.embed_param.num_output)]

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        p = self.embed_param
        table = WeightSpec((p.input_dim, p.num_output), p.weight_filler, fan_in=1)
        return [table, WeightSpec((p.num_output,), p.bias_filler)][: 1 + p.bias_term]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        rows = weights[0][checked_indices(bottoms[0], len(weights[0]), "bottom")]
        return [rows + weights[1] if weights[1:] else rows]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return [g.op("Gather", weights[0], g.cast(bottoms[0], "int32")) + (weights[1] if weights[1:] else 0)]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {0: Role("index", (self.embed_param.input_dim,))}

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return ()

    def makes_a_choice(self) -> bool:
        return True

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return False


@register
class BatchReindex(Layer):
    """The samples that the second bottom lists."""

    type_name = "BatchReindex"
    bottom_count = (2, 2)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require_rank(bottoms[0], 1)
        require_rank(bottoms[1], 1, 1)
        return [(*bottoms[1], *bottoms[0][1:])]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [bottoms[0][checked_indices(bottoms[1], len(bottoms[0]), "second bottom")]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return [g.op("Gather", bottoms[0], g.cast(bottoms[1], "int32"))]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {1: Role("index", (example(bottoms[0][0]),))}

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return [0]

    def makes_a_choice(self) -> bool:
        return True

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return wide_bottoms[0]


@register
class Filter(Layer):
    """The samples whose selector, the last bottom, is not zero."""

    type_name = "Filter"
    limits = "Its shapes depend on its data, which TensorRT-RTX cannot build"
    bottom_count = (2, MANY)
    top_count = (1, MANY)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        *blobs, selector = bottoms
        require(self.site.tops == len(blobs), "it needs one top for each bottom but the last")
        require(
            selector and count(selector[1:]) == 1, f"its selector must hold one value a sample, not {show(selector)}"
        )
        for blob in blobs:
            require_equal(blob[:1], selector[:1], "the numbers of samples")
        kept = Varying(example(selector[0]), (f"=kept by {self.site.bottoms[-1]}",))
        return [(kept, *blob[1:]) for blob in blobs]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [x[bottoms[-1].reshape(-1) != 0] for x in bottoms[:-1]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        kept = g.reshape(g.op("NonZero", g.reshape(bottoms[-1], [-1])), [-1])
        return [g.op("Gather", x, kept) for x in bottoms[:-1]]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {len(bottoms) - 1: Role("flag")}

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return [0]

    def makes_a_choice(self) -> bool:
        return True

    def needs_fp32(self) -> bool:
        return True
