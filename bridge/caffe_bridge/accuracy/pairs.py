"""Verification: telling pairs of one identity from pairs of two, by a threshold on their similarity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caffe_bridge.accuracy import statistics
from caffe_bridge.accuracy.statistics import Metric
from caffe_bridge.core.weights import Array
from caffe_bridge.support.errors import BridgeError

_PAIRS_OF_EACH_KIND = 10_000
_FOLDS = 10
_ROC_POINTS = 200


@dataclass(frozen=True)
class Pairs:
    """The samples on each side. Where a sample is itself a pair, the two sides are the same."""

    first: Array
    second: Array
    is_same: Array

    def weights(self, of_samples: Array) -> Array:
        return np.where(self.first == self.second, 1, of_samples[self.second]) * of_samples[self.first]


def one_a_sample(is_same: Sequence[bool]) -> Pairs:
    if len(set(is_same)) < 2:
        raise BridgeError("verification needs both pairs that match (label 1) and pairs that do not (label 0)")
    return Pairs(np.arange(len(is_same)), np.arange(len(is_same)), np.array(is_same))


def among(identities: Sequence[str]) -> Pairs:
    """As many pairs of one identity as of two, drawn with a fixed seed."""
    _, identity, sizes = np.unique(identities, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        raise BridgeError("verification needs two identities, and one with two samples; check the labels")
    order = np.argsort(identity, kind="stable")
    start = (np.cumsum(sizes) - sizes)[identity[order]]
    size = sizes[identity[order]]
    total = len(order)
    random = np.random.default_rng(0)

    # Places in `order`, where each identity's samples lie together.
    own = random.choice(np.flatnonzero(size > 1), _PAIRS_OF_EACH_KIND)
    partner = start[own] + (own - start[own] + random.integers(1, size[own])) % size[own]
    matching = np.unique(np.sort([own, partner], axis=0), axis=1)
    anyone = random.integers(total, size=int(matching.shape[1]))
    stranger = (start[anyone] + random.integers(size[anyone], total)) % total

    first, second = order[np.hstack([matching, [anyone, stranger]])]
    return Pairs(first, second, identity[first] == identity[second])


class Judged:
    """Pairs with one model's similarities."""

    def __init__(self, pairs: Pairs, similarities: Array) -> None:
        self._pairs = pairs
        self._similarities = np.nan_to_num(similarities, nan=-math.inf)
        # Each pair's place among the distinct similarities, most alike first.
        _, self._rank = np.unique(-self._similarities, return_inverse=True)

    def metrics(self) -> dict[str, Metric]:
        is_right = self._judgements()

        def accuracy(weights: Array) -> float:
            of_pairs = self._pairs.weights(weights)
            return statistics.ratio(np.dot(of_pairs, is_right), of_pairs.sum())

        is_one_a_sample = np.array_equal(self._pairs.first, self._pairs.second)
        return {
            "verification_accuracy": statistics.share(is_right) if is_one_a_sample else Metric(accuracy),
            "roc_auc": Metric(self.area),
        }

    def area(self, weights: Array) -> float:
        false, true = self._accepted(self._pairs.weights(weights))
        return statistics.ratio(np.diff(false) @ (true[1:] + true[:-1]) / 2, false[-1] * true[-1])

    def roc(self) -> list[tuple[float, float]]:
        false, true = self._accepted(np.ones(len(self._rank)))
        kept = np.unique(np.linspace(0, len(false) - 1, _ROC_POINTS).round().astype(int))
        return list(zip((false[kept] / false[-1]).tolist(), (true[kept] / true[-1]).tolist()))

    def _accepted(self, weights: Array) -> tuple[Array, Array]:
        """How many strangers and how many matches each threshold accepts, from none to all."""
        is_same = self._pairs.is_same
        false = np.bincount(self._rank + 1, weights * ~is_same).cumsum()
        true = np.bincount(self._rank + 1, weights * is_same).cumsum()
        return false, true

    def _judgements(self) -> Array:
        """As in the LFW protocol, each tenth of the pairs is judged by the threshold that suits the other nine."""
        fold = np.arange(len(self._rank)) % _FOLDS
        is_accepted = np.zeros(len(fold), bool)
        for held_out in range(_FOLDS):
            false, true = self._accepted(fold != held_out)
            best = np.flatnonzero(true - false == (true - false).max())
            is_accepted[fold == held_out] = self._rank[fold == held_out] < best[len(best) // 2]
        return np.asarray(is_accepted == self._pairs.is_same, np.float64)
