"""Losses and accuracy, as a test net computes them: each is a scalar for the whole batch."""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import ClassVar, TypeVar

import numpy as np

from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, axis_index, count, example, require_equal, require_rank, show
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer, Role
from caffe_bridge.layers.families.activations import SoftmaxParameter, lower_softplus, softmax
from caffe_bridge.layers.families.indexing import checked_indices
from caffe_bridge.layers.graph import Graph, Value, product
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require

_SMALLEST = float(np.finfo(np.float32).tiny)
_LOG_FLOOR = 1e-20


class Normalization(enum.Enum):
    FULL = 0
    VALID = 1
    BATCH_SIZE = 2
    NONE = 3


Count = TypeVar("Count")


class LossParameter(Fields):
    ignore_label: int | None = None
    normalization: Normalization | None = None
    normalize: bool | None = None

    def divisor(self, default: Normalization, full: Count, valid: Count, batch: Count, one: Count) -> Count:
        older = {None: default, True: Normalization.VALID, False: Normalization.BATCH_SIZE}[self.normalize]
        return (full, valid, batch, one)[(self.normalization or older).value]


def _total(g: Graph, x: Value) -> Value:
    return g.op("ReduceSum", x, keepdims=0)


class Loss(Layer):
    bottom_count = (2, 2)
    # Caffe gives a loss with no top a nameless one, which is no output.
    top_count = (0, 1)

    def check(self, *bottoms: Shape) -> None:
        require_equal([count(bottoms[0])], [count(bottoms[1])], "the bottoms' numbers of values")

    def extra_shape(self, scores: Shape) -> Shape:
        return scores

    def values(self, bottoms: list[Array]) -> list[Array]:
        raise NotImplementedError

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        raise NotImplementedError

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        require_rank(bottoms[0], 1)
        self.check(*bottoms)
        return [(), self.extra_shape(bottoms[0])][: self.site.tops]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return self.values([bottom.astype(np.float64) for bottom in bottoms])[: self.site.tops]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return self.emit(g, bottoms)[: self.site.tops]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return range(len(bottom))

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return True


@register
class EuclideanLoss(Loss):
    type_name = "EuclideanLoss"

    def values(self, bottoms: list[Array]) -> list[Array]:
        return [np.square(bottoms[0].ravel() - bottoms[1].ravel()).sum() / (2 * len(bottoms[0]))]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        gap = g.reshape(bottoms[0], [-1]) - g.reshape(bottoms[1], [-1])
        return [_total(g, gap * gap) / g.cast(g.sizes(bottoms[0])[0] * 2)]


@register
class SigmoidCrossEntropyLoss(Loss):
    type_name = "SigmoidCrossEntropyLoss"
    loss_param: LossParameter

    def values(self, bottoms: list[Array]) -> list[Array]:
        x, target = (bottom.ravel() for bottom in bottoms)
        counts = np.trunc(target) != self.loss_param.ignore_label
        divisor = self.loss_param.divisor(Normalization.BATCH_SIZE, x.size, counts.sum(), len(bottoms[0]), 1)
        return [(np.logaddexp(0, x) - x * target)[counts].sum() / max(divisor, 1)]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        x, target = (g.reshape(bottom, [-1]) for bottom in bottoms)
        sizes, counts = g.sizes(bottoms[0]), _lower_counts(g, target, self.loss_param.ignore_label)
        divisor = self.loss_param.divisor(
            Normalization.BATCH_SIZE, g.cast(product(sizes)), _total(g, counts), g.cast(sizes[0]), g.cast(1)
        )
        return [_total(g, (lower_softplus(g, x) - x * target) * counts) / g.op("Max", divisor, 1)]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {1: Role("flag")}


def _lower_counts(g: Graph, labels: Value, ignored: int | None) -> Value:
    """1 for each label that counts, else 0."""
    return labels * 0 + 1 if ignored is None else g.cast(~g.op("Equal", g.cast(labels, "int32"), ignored))


class ContrastiveLossParameter(Fields):
    margin: float = 1
    legacy_version: bool = False


@register
class ContrastiveLoss(Loss):
    type_name = "ContrastiveLoss"
    bottom_count = (3, 3)
    contrastive_loss_param: ContrastiveLossParameter

    def check(self, *bottoms: Shape) -> None:
        super().check(*bottoms)
        require(count(bottoms[0][2:]) == 1, f"it compares rows, not blobs of {show(bottoms[0])}")
        require_equal([count(bottoms[2])], bottoms[0][:1], "the numbers of labels and of pairs")

    def values(self, bottoms: list[Array]) -> list[Array]:
        p, (a, b, is_similar) = self.contrastive_loss_param, (bottom.reshape(len(bottoms[0]), -1) for bottom in bottoms)
        squared = np.square(a - b).sum(axis=1, keepdims=True)
        apart = (
            np.maximum(p.margin - squared, 0) if p.legacy_version else np.maximum(p.margin - np.sqrt(squared), 0) ** 2
        )
        return [np.where(np.trunc(is_similar), squared, apart).mean() / 2]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        p, gap = self.contrastive_loss_param, g.op("Flatten", bottoms[0]) - g.op("Flatten", bottoms[1])
        squared = g.op("ReduceSum", gap * gap, [1], keepdims=0)
        short = g.op("Relu", p.margin - (squared if p.legacy_version else g.op("Sqrt", squared)))
        is_different = g.op("Abs", g.reshape(bottoms[2], [-1])) < 1
        return [
            g.op(
                "ReduceMean",
                g.op("Where", is_different, short if p.legacy_version else short * short, squared),
                keepdims=0,
            )
            * 0.5
        ]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {2: Role("flag")}


class Labelled(Loss):
    """Scores seen as [outer, classes, inner], and a label for each outer and inner place."""

    def class_axes(self, scores: Shape) -> tuple[int, int]:
        return 1, max(len(scores), 1)

    @property
    def ignored(self) -> int | None:
        return None

    def check(self, *bottoms: Shape) -> None:
        scores, (start, stop) = bottoms[0], self.class_axes(bottoms[0])
        require_equal(
            [count(bottoms[1])], [count(scores[:start] + scores[stop:])], "the numbers of labels and of predictions"
        )

    def split(self, bottoms: list[Array]) -> tuple[Array, Array, Array]:
        """The scores of each label that counts as [labels, classes], those labels, and all scores as three axes."""
        x, (start, stop) = bottoms[0], self.class_axes(bottoms[0].shape)
        scores = x.reshape(math.prod(x.shape[:start]), math.prod(x.shape[start:stop]), -1)
        counts = np.trunc(bottoms[1].ravel()) != self.ignored
        labels = checked_indices(bottoms[1].ravel()[counts], scores.shape[1], "label")
        return scores.swapaxes(1, 2).reshape(-1, scores.shape[1])[counts], labels, scores

    def lower_split(self, g: Graph, bottoms: list[Value]) -> tuple[Value, Value]:
        """The scores, and beside them 1 at each true class that counts."""
        sizes, (start, stop) = g.sizes(bottoms[0]), self.class_axes(bottoms[0].known_shape)
        outer, classes, inner = product(sizes[:start]), product(sizes[start:stop]), product(sizes[stop:])
        labels = g.reshape(bottoms[1], [outer, 1, inner])
        is_true = g.op("Equal", g.cast(labels, "int32"), g.reshape(g.arange(classes, "int32"), [-1, 1]))
        return g.reshape(bottoms[0], [outer, classes, inner]), g.cast(is_true) * _lower_counts(g, labels, self.ignored)

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        start, stop = self.class_axes(bottoms[0])
        return {1: Role("index", (example(count(bottoms[0][start:stop])),))}


class HingeLossParameter(Fields):
    class Norm(enum.Enum):
        L1 = 1
        L2 = 2

    norm: Norm = Norm.L1


@register
class HingeLoss(Labelled):
    type_name = "HingeLoss"
    hinge_loss_param: HingeLossParameter

    def values(self, bottoms: list[Array]) -> list[Array]:
        rows, labels, _ = self.split(bottoms)
        rows[np.arange(len(rows)), labels] *= -1
        return [(np.maximum(1 + rows, 0) ** self.hinge_loss_param.norm.value).sum() / len(rows)]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        scores, truth = self.lower_split(g, bottoms)
        margins = g.op("Relu", scores * (1 - truth * 2) + 1)
        is_squared = self.hinge_loss_param.norm is HingeLossParameter.Norm.L2
        return [_total(g, margins * margins if is_squared else margins) / g.cast(g.sizes(bottoms[0])[0])]


@register
class MultinomialLogisticLoss(Labelled):
    type_name = "MultinomialLogisticLoss"

    def values(self, bottoms: list[Array]) -> list[Array]:
        rows, labels, _ = self.split(bottoms)
        return [-np.log(np.maximum(rows[np.arange(len(rows)), labels], _LOG_FLOOR)).mean()]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        scores, truth = self.lower_split(g, bottoms)
        return [-_total(g, g.op("Log", g.op("Max", scores, _LOG_FLOOR)) * truth) / g.cast(g.sizes(bottoms[0])[0])]

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return super().roles(*bottoms) | {0: Role("score")}


@register
class SoftmaxWithLoss(Labelled):
    """A second top holds the probabilities."""

    type_name = "SoftmaxWithLoss"
    top_count = (0, 2)
    floor: ClassVar[float] = _SMALLEST
    loss_param: LossParameter
    softmax_param: SoftmaxParameter

    @property
    def axis(self) -> int:
        return self.softmax_param.axis

    def class_axes(self, scores: Shape) -> tuple[int, int]:
        return axis_index(self.axis, scores), axis_index(self.axis, scores) + 1

    @property
    def ignored(self) -> int | None:
        return self.loss_param.ignore_label

    def values(self, bottoms: list[Array]) -> list[Array]:
        probabilities = softmax(bottoms[0], self.axis)
        rows, labels, scores = self.split([probabilities, bottoms[1]])
        logs = np.log(np.maximum(rows, self.floor))
        terms = (
            logs * bottoms[2].reshape(rows.shape[1], -1)[labels] if bottoms[2:] else logs[np.arange(len(rows)), labels]
        )
        divisor = self.loss_param.divisor(Normalization.VALID, bottoms[1].size, len(labels), len(scores), 1)
        return [-terms.sum() / max(divisor, 1), probabilities]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        (scores, truth), sizes = self.lower_split(g, bottoms), g.sizes(bottoms[0])
        probabilities = g.op("Softmax", scores, axis=1)
        logs = g.op("Log", g.op("Max", probabilities, self.floor))
        if bottoms[2:]:
            logs = g.op("MatMul", g.reshape(bottoms[2], [sizes[self.axis]] * 2), logs)
        full, outer = product(g.sizes(bottoms[1])), product(sizes[: self.axis])
        divisor = self.loss_param.divisor(Normalization.VALID, g.cast(full), _total(g, truth), g.cast(outer), g.cast(1))
        return [-_total(g, logs * truth) / g.op("Max", divisor, 1), g.reshape(probabilities, sizes)]


class InfogainLossParameter(Fields):
    source: str = ""
    axis: int = 1


@register
class InfogainLoss(SoftmaxWithLoss):
    """Softmax loss, weighted by the row of a matrix that the label picks."""

    type_name = "InfogainLoss"
    limits = "Its matrix must be a third bottom: `source` is a path, which is never opened"
    bottom_count = (2, 3)
    floor = _LOG_FLOOR
    infogain_loss_param: InfogainLossParameter

    @property
    def axis(self) -> int:
        return self.infogain_loss_param.axis

    def check(self, *bottoms: Shape) -> None:
        super().check(*bottoms)
        require(
            bottoms[2:], "its matrix is in a file, and a path in a model is never opened; give it as a third bottom"
        )
        classes = bottoms[0][self.axis]
        require_equal([count(bottoms[2])], [classes * classes], "the matrix's size and the classes squared")


class AccuracyParameter(Fields):
    top_k: UInt = 1
    axis: int = 1
    ignore_label: int | None = None


@register
class Accuracy(Labelled):
    """The share of labels among the best `top_k`; a tie counts against. A second top gives it for each class."""

    type_name = "Accuracy"
    top_count = (1, 2)
    accuracy_param: AccuracyParameter

    def class_axes(self, scores: Shape) -> tuple[int, int]:
        axis = axis_index(self.accuracy_param.axis, scores)
        require(self.accuracy_param.top_k <= example(scores[axis]), f"top_k is above its {scores[axis]} classes")
        return axis, axis + 1

    @property
    def ignored(self) -> int | None:
        return self.accuracy_param.ignore_label

    def extra_shape(self, scores: Shape) -> Shape:
        return (scores[self.accuracy_param.axis],)

    def values(self, bottoms: list[Array]) -> list[Array]:
        rows, labels, _ = self.split(bottoms)
        is_hit = (rows >= rows[np.arange(len(rows)), labels, None]).sum(axis=1) <= self.accuracy_param.top_k
        hits, totals = (np.bincount(each, minlength=rows.shape[1]) for each in (labels[is_hit], labels))
        return [hits.sum() / max(len(labels), 1), hits / np.maximum(totals, 1)]

    def emit(self, g: Graph, bottoms: list[Value]) -> list[Value]:
        scores, truth = self.lower_split(g, bottoms)
        own = g.op("ReduceSum", g.op("Where", truth > 0, scores, 0), [1])
        hits = truth * g.cast(g.op("ReduceSum", g.cast(~(scores < own)), [1]) < self.accuracy_param.top_k + 1)
        by_class = g.op("ReduceSum", hits, [0, 2], keepdims=0) / g.op(
            "Max", g.op("ReduceSum", truth, [0, 2], keepdims=0), 1
        )
        return [_total(g, hits) / g.op("Max", _total(g, truth), 1), by_class]

    def makes_a_choice(self) -> bool:
        return True
