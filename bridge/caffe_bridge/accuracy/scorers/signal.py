"""Any model: how much of each output is signal, and how much is noise beside the baseline."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_bridge.accuracy import statistics
from caffe_bridge.accuracy.scorers.base import Gap, Outputs, Scorer, same_shaped
from caffe_bridge.accuracy.statistics import Metric
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs.samples import Sample
from caffe_bridge.support.errors import quoted


class Signal(Scorer):
    """Each output is taken as one long vector over all samples, so that single numbers have a cosine too."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        # By sample, model and output: the sums of baseline^2, model^2, baseline * model and (model - baseline)^2.
        self._sums: list[Array] = []

    def add(self, sample: Sample, outputs: Sequence[Outputs]) -> list[Gap]:
        by_output = [same_shaped(name, outputs) for name in self._names]
        sums = np.array([[_sums(values[0], values[model]) for values in by_output] for model in range(len(outputs))])
        self._sums.append(sums)
        gaps = []
        for of_model in sums:
            decibels = [_decibels(signal, noise) for signal, _, _, noise in of_model]
            worst = int(np.argmin(decibels))
            detail = f"{quoted(self._names[worst])} has a signal to noise of {decibels[worst]:.1f} dB"
            gaps.append(Gap(10 ** (-decibels[worst] / 20), detail))
        return gaps

    def metrics(self, model: int) -> dict[str, Metric]:
        sums = np.array([each[model] for each in self._sums])
        cosines = {name: _cosine_metric(sums[:, position]) for position, name in enumerate(self._names)}
        if len(cosines) == 1:
            return {"cosine": cosines[self._names[0]]}
        least = Metric(lambda weights: min(metric.of(weights) for metric in cosines.values()))
        return {"cosine": least} | {f"cosine:{name}": metric for name, metric in cosines.items()}

    def signal_to_noise(self, model: int) -> dict[str, float]:
        """In decibels. It has no difference from the baseline's, which is infinite."""
        totals = np.sum([each[model] for each in self._sums], axis=0)
        by_output = {f"snr_db:{name}": _decibels(total[0], total[3]) for name, total in zip(self._names, totals)}
        least = {"snr_db": min(by_output.values())}
        return least if len(by_output) == 1 else least | by_output


@np.errstate(all="ignore")
def _sums(baseline: Array, model: Array) -> list[float]:
    first, second = (each.astype(np.float64).ravel() for each in (baseline, model))
    # Where both have the same infinity or NaN, there is neither signal nor noise.
    is_equally_broken = ~np.isfinite(first) & ((first == second) | (np.isnan(first) & np.isnan(second)))
    first[is_equally_broken] = second[is_equally_broken] = 0
    return [np.dot(first, first), np.dot(second, second), np.dot(first, second), np.square(second - first).sum()]


def _decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if 0 < signal < math.inf and noise < math.inf else -math.inf


def _cosine_metric(sums: Array) -> Metric:
    @np.errstate(all="ignore")
    def cosine(weights: Array) -> float:
        baseline, model, shared, noise = weights @ sums
        found = 1.0 if noise == 0 else statistics.ratio(shared, math.sqrt(baseline * model))
        return found if math.isfinite(found) else 0.0

    return Metric(cosine)
