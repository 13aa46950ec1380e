"""Faster R-CNN's proposal layer, which its nets name as Python code. We do it ourselves."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffe_bridge.core.shapes import Shape, count, example, fixed, require_equal, require_rank, show
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Role
from caffe_bridge.layers.families.detection.priors import lower_cells
from caffe_bridge.layers.families.detection.selection import Selection, gather_rows, select_boxes
from caffe_bridge.layers.families.pooling import LOWEST
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.python import PythonLayer
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import quoted, require, suggestion


class Settings(NamedTuple):
    """py-faster-rcnn's published defaults at test time; `param_str` may give any of them."""

    feat_stride: float = 16
    scales: Sequence[float] = (8, 16, 32)
    ratios: Sequence[float] = (0.5, 1, 2)
    base_size: float = 16
    pre_nms_topN: int = 6000
    post_nms_topN: int = 300
    nms_thresh: float = 0.7
    min_size: float = 16

    def anchor_sizes(self) -> Array:
        """[A, 2]: width and height, by ratio and then by scale."""
        widths = np.round(np.sqrt(self.base_size**2 / np.array(self.ratios)))
        sizes = np.stack([widths, np.round(widths * self.ratios)], axis=1)
        return np.asarray(sizes[:, None] * np.array(self.scales)[:, None], np.float32).reshape(-1, 2)

    @property
    def rule(self) -> Selection:
        return Selection(
            LOWEST, self.nms_thresh, 1, 1, max(self.pre_nms_topN, 0) or -1, max(self.post_nms_topN, 0) or -1
        )


def _is_like(value: object, default: object, name: str) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, list) and bool(value) and all(_is_like(each, 1, name) and each > 0 for each in value)
    if name.endswith("topN"):
        return type(value) is int and abs(value) < 2**31
    return isinstance(value, int | float) and 0 <= value < 2**31


@register
class Proposal(PythonLayer):
    """Bottoms: scores, offsets and im_info. Rows of image, x1, y1, x2, y2, best first, and then rows of -1."""

    stands_for = ("rpn.proposal_layer", "ProposalLayer")
    fork = "rbgirshick/py-faster-rcnn"
    limits = "One image at a time, as in the original"
    bottom_count = (3, 3)
    top_count = (1, 2)
    row_kind = "regions"

    @functools.cached_property
    def settings(self) -> Settings:
        given = self.parameters()
        for name, value in given.items():
            require(
                name in Settings._fields,
                f"unknown key {quoted(name)} in "
                f"param_str{suggestion(name, Settings._fields, 'it could change the boxes')}",
            )
            default = Settings._field_defaults[name]
            require(
                _is_like(value, default, name),
                f"{name} in param_str must be like {list(default) if isinstance(default, tuple) else default}",
            )
        return Settings(**given)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        (scores, offsets, info), settings = bottoms, self.settings
        anchors = len(settings.scales) * len(settings.ratios)
        require_rank(scores, 4, 4)
        require(fixed(scores[0], "the batch") == 1, "it takes one image at a time; use a batch of 1")
        require(
            scores[1] == 2 * anchors,
            f"{anchors} anchors need {2 * anchors} channels of scores, not {scores[1]}; "
            "give scales and ratios in its param_str",
        )
        require_equal(offsets, (1, 4 * anchors, *scores[2:]), "the offsets' shape and four values an anchor")
        require(len(info) >= 2 and example(count(info[1:])) >= 3, f"im_info must be 1x3, not {show(info)}")
        used = ", ".join(
            f"{name}: {list(value) if isinstance(value, tuple) else value}"
            for name, value in settings._asdict().items()
        )
        self.note(f"done by caffe-bridge with {used}; its param_str can change any of these")
        rows = settings.rule.capacity(1, count(scores[2:]) * anchors)
        return [(rows, width) for width in (5, 1)[: self.site.tops]]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return self.choose(self.evidence(bottoms, weights), weights)

    def evidence(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        (scores, offsets, info), settings = bottoms, self.settings
        sizes, info = settings.anchor_sizes(), info.ravel()[:3]
        cells = np.stack(np.meshgrid(range(scores.shape[3]), range(scores.shape[2])), axis=-1).reshape(-1, 1, 2)
        moves = offsets[0].transpose(1, 2, 0).reshape(-1, len(sizes), 4)
        centres = moves[..., :2] * sizes + cells * settings.feat_stride + settings.base_size / 2
        halves = np.exp(moves[..., 2:]) * sizes / 2
        boxes = np.concatenate([centres - halves, centres + halves], axis=-1).reshape(1, 1, -1, 4)
        boxes = np.maximum(np.minimum(boxes, info[[1, 0, 1, 0]] - 1), 0).astype(np.float32)
        return [boxes, scores[:, len(sizes) :].transpose(0, 2, 3, 1).reshape(1, 1, -1), info]

    def choose(self, evidence: list[Array], weights: list[Array]) -> list[Array]:
        boxes, scores, info = evidence
        is_large = (boxes[..., 2:] - boxes[..., :2] + 1 >= np.float32(self.settings.min_size) * info[2]).all(axis=-1)
        picks = select_boxes(boxes, np.where(is_large, scores, np.float32(LOWEST)), self.settings.rule)[0]
        tops = [np.pad(boxes[0, 0, picks], [(0, 0), (1, 0)]), scores[0, 0, picks, None]]
        return [np.where(picks[:, None] >= 0, top, -1) for top in tops[: self.site.tops]]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        settings, sizes = self.settings, np.tile(self.settings.anchor_sizes(), 2)
        info = g.slice(g.reshape(bottoms[2], [-1]), 0, 0, 3)
        scores = g.reshape(g.op("Transpose", g.slice(bottoms[0], 1, len(sizes)), perm=[0, 2, 3, 1]), [1, 1, -1])
        moves = g.reshape(g.op("Transpose", bottoms[1], perm=[0, 2, 3, 1]), [-1, len(sizes), 4])
        centres = lower_cells(g, *g.sizes(bottoms[0])[2:]) * settings.feat_stride + settings.base_size / 2
        reach = g.op("Exp", g.op("Gather", moves, [2, 3, 2, 3], axis=2)) * np.array([-0.5, -0.5, 0.5, 0.5])
        corners = g.reshape((g.op("Gather", moves, [0, 1, 0, 1], axis=2) + reach) * sizes + centres, [1, 1, -1, 4])
        boxes = g.op("Max", g.op("Min", corners, g.op("Gather", info, [1, 0, 1, 0]) - 1), 0)
        g.mark_evidence(boxes, scores, info)
        shortest = g.op("ReduceMin", g.slice(boxes, 3, 2) - g.slice(boxes, 3, 0, 2) + 1, axes=[3], keepdims=0)
        picks = settings.rule.lower(
            g, boxes, g.op("Where", shortest < g.slice(info, 0, 2) * settings.min_size, LOWEST, scores)
        )
        rois = g.op("Pad", g.reshape(gather_rows(g, g.reshape(boxes, [1, -1, 4]), picks, 4), [-1, 4]), [0, 1, 0, 0])
        tops = [rois, g.reshape(gather_rows(g, g.reshape(scores, [1, -1, 1]), picks, 1), [-1, 1])]
        return [g.op("Where", g.reshape(picks, [-1, 1]) > -1, top, -1) for top in tops[: self.site.tops]]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {0: Role("score"), 2: Role("im_info")}

    def makes_a_choice(self) -> bool:
        return True

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return True
