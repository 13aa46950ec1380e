"""Classifiers: agreement of the best class, and top-1 and top-5 accuracy."""

from collections.abc import Sequence

import numpy as np

from caffe_bridge.accuracy import statistics
from caffe_bridge.accuracy.labels.classes import ClassLabels
from caffe_bridge.accuracy.scorers.base import Gap, Outputs, Scorer, same_shaped
from caffe_bridge.accuracy.statistics import Metric
from caffe_bridge.core.ports import Port
from caffe_bridge.inputs.samples import Sample
from caffe_bridge.readout import answers
from caffe_bridge.readout.class_names import ClassNames


class Classify(Scorer):
    def __init__(self, output: Port, labels: ClassLabels | None, names: ClassNames) -> None:
        self._output = output
        self._labels = labels
        self._names = names
        # By sample and model.
        self._agreements: list[list[float]] = []
        self._top1: list[list[float]] = []
        self._top5: list[list[float]] = []
        self._ranks_five = True

    def add(self, sample: Sample, outputs: Sequence[Outputs]) -> list[Gap]:
        rankings = [answers.ranking(self._output, value) for value in same_shaped(self._output.name, outputs)]
        baseline = rankings[0]
        label_words = ""
        if self._labels:
            label = self._labels.number_of(sample)
            self._top1.append([np.mean(each.labels[:, 0] == label) for each in rankings])
            self._top5.append([np.mean((each.labels[:, :5] == label).any(axis=1)) for each in rankings])
            self._ranks_five = self._output.kind != "indices" or baseline.labels.shape[1] >= 5
            label_words = f"; its label is {self._names[label]}"
        self._agreements.append([np.mean(each.labels[:, 0] == baseline.labels[:, 0]) for each in rankings])
        return [
            Gap(
                1 - agreement + _score_gap(baseline, ranking),
                f"{self._spoken(ranking)}, where the baseline has {self._spoken(baseline)}{label_words}",
            )
            for ranking, agreement in zip(rankings, self._agreements[-1])
        ]

    def metrics(self, model: int) -> dict[str, Metric]:
        found = {}
        if self._labels:
            found["top1"] = statistics.share([each[model] for each in self._top1])
        if self._labels and self._ranks_five:
            found["top5"] = statistics.share([each[model] for each in self._top5])
        return found | {"top1_agreement": statistics.agreement([each[model] for each in self._agreements])}

    def _spoken(self, ranking: answers.Ranking) -> str:
        name = self._names[int(ranking.labels[0, 0])]
        return name if ranking.scores is None else f"{name} ({ranking.scores[0, 0]:.3g})"


def _score_gap(baseline: answers.Ranking, model: answers.Ranking) -> float:
    """Below 1, so that it only orders samples whose classes agree alike."""
    if baseline.scores is None or model.scores is None:
        return 0.0
    gap = float(np.nan_to_num(np.abs(baseline.scores[:, 0] - model.scores[:, 0]), nan=1, posinf=1).mean())
    return gap / (1 + gap)
