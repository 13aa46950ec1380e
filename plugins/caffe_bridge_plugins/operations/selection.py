"""Box selection: a threshold, greedy suppression within each class, and the best of all classes."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

from caffe_bridge_plugins.errors import require
from caffe_bridge_plugins.operations.arguments import Arguments
from caffe_bridge_plugins.operations.base import Arithmetic, Numbers, Operation, Size, may_equal, require_float32, show
from caffe_bridge_plugins.operations.launch import Buffers, Kernel, Launch, Shape, ceil_div

_BLOCK, _LARGE_BLOCK = 256, 1024
SUPPRESS = Kernel("select_within_classes", "selection.cu", "suppress", "Selection", _LARGE_BLOCK)
MERGE = Kernel("select_across_classes", "selection.cu", "merge", "Selection", _BLOCK)

_SELECTION = Arguments("Selection")
_KEY_BYTES, _OVERLAP_BYTES, _COUNT_BYTES = 8, 4, 4
# An int for each of 32 warps.
_SHARED_BYTES = 128


class SelectionTactic(enum.IntEnum):
    """Engines store these numbers."""

    STANDARD = 1


@dataclass(frozen=True)
class SelectBoxes(Operation):
    """From boxes [N, 1 or C, P, 4] and scores [N, C, P], the indices c * P + p of the best, padded with -1."""

    score_threshold: float
    iou_threshold: float
    eta: float
    pixel_offset: float
    top_k: int
    keep_top_k: int

    input_count = 2
    all_tactics = SelectionTactic

    @classmethod
    def variants(cls) -> list[Kernel]:
        return [SUPPRESS, MERGE]

    def __post_init__(self) -> None:
        for name in ("score_threshold", "iou_threshold", "eta", "pixel_offset"):
            require_float32(name, getattr(self, name))
        for name in ("top_k", "keep_top_k"):
            require(getattr(self, name) >= -1, f"{name} must be a count, or -1 for no limit, not {getattr(self, name)}")

    def output_dtype(self, dtype: str) -> str:
        return "int32"

    def output_shape(self, shapes: Sequence[Sequence[Size]], sizes: Arithmetic[Size]) -> tuple[Size, ...]:
        ranks = [len(shape) for shape in shapes]
        require(ranks == [4, 3], f"the inputs must be boxes [N, L, P, 4] and scores [N, C, P], but have ranks {ranks}")
        images, classes, priors = shapes[1]
        if self.keep_top_k >= 0:
            return (images, sizes.constant(self.keep_top_k))
        candidates = priors if self.top_k < 0 else sizes.least(priors, sizes.constant(self.top_k))
        return (images, sizes.product(classes, candidates))

    def check_sizes(self, shapes: Sequence[Shape]) -> None:
        super().check_sizes(shapes)
        boxes, (images, classes, priors) = shapes
        require(
            any(all(map(may_equal, boxes, (images, sets, priors, 4))) for sets in (1, classes)),
            f"boxes must be [N, 1 or C, P, 4] for scores [N, C, P], but they are {show(boxes)} and {show(shapes[1])}",
        )
        require(classes * priors < 2**30, f"scores of {show(shapes[1])} are too many: an image may have up to 2^30")

    def workspace_bytes(self, shapes: Sequence[Shape]) -> int:
        images, classes, priors = shapes[1]
        return images * classes * (priors * (_KEY_BYTES + _OVERLAP_BYTES) + _COUNT_BYTES)

    def _plan(
        self, shapes: Sequence[Shape], dtype: str, buffers: Buffers, shared_limit: int, tactic: int
    ) -> list[Launch]:
        images, classes, priors = shapes[1]
        _, slots = self.output_shape(shapes, Numbers())
        if not images * slots:
            return []
        candidates = priors if self.top_k < 0 else min(self.top_k, priors)
        # No class can give more than the output holds, so its suppression stops there.
        most_kept = min(candidates, slots)
        keys = buffers.workspace
        overlaps = keys + math.prod(shapes[1]) * _KEY_BYTES
        counts = overlaps + math.prod(shapes[1]) * _OVERLAP_BYTES
        arguments = _SELECTION.pack(
            boxes=buffers.inputs[0],
            scores=buffers.inputs[1],
            out=buffers.output,
            keys=keys,
            overlaps=overlaps,
            counts=counts,
            images=images,
            classes=classes,
            priors=priors,
            box_sets=shapes[0][1],
            most_candidates=candidates,
            most_kept=most_kept,
            slots=slots,
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            eta=self.eta,
            pixel_offset=self.pixel_offset,
            unused=0,
        )
        threads = _BLOCK if priors <= 8 * _BLOCK else _LARGE_BLOCK
        # With no classes, a block for each image still writes the padding.
        launches = [Launch(SUPPRESS, images * max(classes, 1), (threads, 1), _SHARED_BYTES, arguments)]
        if kept := images * classes * most_kept:
            launches.append(Launch(MERGE, ceil_div(kept, _BLOCK), (_BLOCK, 1), 0, arguments))
        return launches
