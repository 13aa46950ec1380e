"""The layers around a text recogniser's LSTM."""

from collections.abc import Iterable, Sequence

import numpy as np

from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, axis_index, example, examples, fixed, require_rank
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require


class ContinuationIndicatorParameter(Fields):
    time_step: UInt = 0
    axis: int = 0


@register
class ContinuationIndicator(Layer):
    """[T, N]: 0 at the first step and 1 after it. N is the bottom's size at `axis`."""

    type_name = "ContinuationIndicator"
    fork = "BVLC warp-ctc pull request"
    continuation_indicator_param: ContinuationIndicatorParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p = self.continuation_indicator_param
        require(p.time_step, "continuation_indicator_param needs a time_step above 0")
        return [(p.time_step, bottoms[0][axis_index(p.axis, bottoms[0])])]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        flags = np.ones(examples(self.shapes(bottoms[0].shape)[0]), np.float32)
        flags[0] = 0
        return [flags]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p = self.continuation_indicator_param
        return [
            g.op(
                "Expand",
                g.reshape(g.op("Min", g.arange(p.time_step), 1), [-1, 1]),
                g.vector([p.time_step, g.sizes(bottoms[0])[p.axis]]),
            )
        ]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return ()

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return False


class CTCDecoderParameter(Fields):
    blank_index: int = 0
    ctc_merge_repeated: bool = True


@register
class CTCGreedyDecoder(Layer):
    """From scores of [T, N, C], each sample's best classes without blanks and repeats: [N, T, 1, 1], ending in -1."""

    type_name = "CTCGreedyDecoder"
    fork = "senlinuc/caffe_ocr"
    limits = "One bottom; with labels it is an accuracy, for training"
    ctc_decoder_param: CTCDecoderParameter

    def blank(self, classes: int) -> int:
        return classes - 1 if self.ctc_decoder_param.blank_index < 0 else self.ctc_decoder_param.blank_index

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require_rank(bottoms[0], 3, 3)
        fixed(bottoms[0][2], "the number of classes")
        return [(bottoms[0][1], bottoms[0][0], 1, 1)]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        best = bottoms[0].argmax(axis=2).T
        is_kept = best != self.blank(bottoms[0].shape[2])
        if self.ctc_decoder_param.ctc_merge_repeated:
            is_kept[:, 1:] &= best[:, 1:] != best[:, :-1]
        kept_first = np.argsort(~is_kept, axis=1, kind="stable")
        return [np.take_along_axis(np.where(is_kept, best, -1), kept_first, axis=1)[..., None, None]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        steps, samples, _ = g.sizes(bottoms[0])
        best = g.op("Transpose", g.cast(g.op("ArgMax", bottoms[0], axis=2, keepdims=0)), perm=[1, 0])
        is_kept = ~g.op("Equal", best, self.blank(example(bottoms[0].known_shape[2])))
        if self.ctc_decoder_param.ctc_merge_repeated:
            is_kept = is_kept & ~g.op("Equal", best, g.slice(g.op("Pad", best, [0, 1, 0, 0], -1), 1, 0, -1))
        # Dropped steps all go to a spare first column, which is then cut off.
        places = g.op("CumSum", g.cast(is_kept), g.constant(1, "int64")) * g.cast(is_kept)
        table = g.op("ScatterElements", g.full([samples, steps + 1], -1), g.cast(places, "int32"), best, axis=1)
        return [g.reshape(g.slice(table, 1, 1), [0, 0, 1, 1])]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return [0, 2]

    def makes_a_choice(self) -> bool:
        return True

    def index_tops(self) -> Sequence[int]:
        return [0]
