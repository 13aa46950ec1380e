"""Runs a baseline and other models on the same samples, and scores them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caffe_bridge.accuracy import choosing, statistics, wording
from caffe_bridge.accuracy.labels.matching import Unlabelled
from caffe_bridge.accuracy.results import Disagreement, Evaluation, ModelScore
from caffe_bridge.accuracy.scorers.base import Gap, Outputs
from caffe_bridge.accuracy.scorers.signal import Signal
from caffe_bridge.inputs import feeds
from caffe_bridge.inputs.samples import Sample, Samples
from caffe_bridge.live import batches
from caffe_bridge.live.opening import OpenModel
from caffe_bridge.support import progress
from caffe_bridge.support.errors import BridgeError, counted, listed, log

_WORST_KEPT = 6
# A baseline that scores below this more likely has the wrong labels or preprocessing than it is so bad.
_LEAST_LIKELY_SCORE = 0.1


@dataclass(frozen=True)
class Worst:
    """A sample on which a model differs much from the baseline, with both results."""

    gap: Gap
    sample: Sample
    baseline: Outputs
    outputs: Outputs


class Evaluator:
    """Model 0 is the baseline. `choice` is settled by the first sample."""

    choice: choosing.Choice

    def __init__(self, models: Sequence[OpenModel], request: choosing.Request) -> None:
        self._models = models
        self._request = request
        self._signal: Signal | None = None
        self._has_chosen = False
        self._count = 0
        self.worst: list[list[Worst]] = [[] for _ in models]

    def run(self, samples: Samples, max_drop: float | None) -> Evaluation:
        unlabelled: list[str] = []
        with progress.task("Evaluating", samples.total) as advance:
            for group in batches.groups(samples):
                by_model = [self._run_group(model, group) for model in self._models]
                for sample, results in zip(group, zip(*by_model)):
                    errors = [str(each) for each in results if isinstance(each, BridgeError)]
                    if errors:
                        samples.fail(f"{sample.name}: {errors[0]}")
                        continue
                    try:
                        self._add(sample, [_named_alike(each, results[0]) for each in results])
                    except Unlabelled as error:
                        unlabelled.append(str(error))
                advance(len(group))
        if not self._count:
            raise BridgeError(f"no sample could be scored: {[*unlabelled, *samples.failures][0]}")
        if unlabelled:
            log.warning("%s", f"{counted(len(unlabelled), 'sample')} left out for want of a label: {unlabelled[0]}")
        with progress.task("Working out the intervals"):
            scores = self._scores()
        metric = next(iter(scores[0].metrics))
        if self.choice.has_labels and scores[0].metrics[metric] < _LEAST_LIKELY_SCORE:
            log.warning("%s", _too_low(metric, scores[0]))
        task = self.choice.task
        return Evaluation(
            task=task.name,
            output=task.output.name if task.output else None,
            samples=self._count,
            has_labels=self.choice.has_labels,
            metric=metric,
            models=scores,
            max_drop=max_drop,
            failures=tuple(samples.failures),
        )

    def _run_group(self, model: OpenModel, group: Sequence[Sample]) -> Sequence[Outputs | BridgeError]:
        """A model with other inputs than the baseline's, such as bytes with the channels last, reads its own."""
        ports = model.description.inputs
        if ports == self._models[0].description.inputs:
            return batches.run_group(model, group)
        try:
            return batches.run_group(model, [feeds.read_quietly(sample.source, ports) for sample in group])
        except BridgeError as error:
            raise BridgeError(f"{model.files[0]}: does not take the baseline's samples: {error}") from error

    def _choose(self, sample: Sample, outputs: Sequence[Outputs]) -> None:
        ports = self._models[0].description.outputs
        self.choice = choosing.choose(self._request, ports, sample, outputs[0])
        needed = [self.choice.task.output] if self.choice.task.output else ports
        for model, own in zip(self._models, outputs):
            missing = [port.name for port in needed if port.name not in own]
            if missing:
                raise BridgeError(
                    f"{model.files[0]}: lacks the baseline's output {listed(missing)}; it has {listed(own)}"
                )
        comparable = [
            port.name
            for port in ports
            if port.kind == "values" and all(port.name in own for own in outputs)
            if len({own[port.name].shape for own in outputs}) == 1
        ]
        if isinstance(self.choice.scorer, Signal):
            self._signal = self.choice.scorer
        elif comparable:
            self._signal = Signal(comparable)
        self._has_chosen = True

    def _add(self, sample: Sample, outputs: Sequence[Outputs]) -> None:
        if not self._has_chosen:
            self._choose(sample, outputs)
        gaps = self.choice.scorer.add(sample, outputs)
        if self._signal and self._signal is not self.choice.scorer:
            self._signal.add(sample, outputs)
        self._count += 1
        for worst, gap, own in zip(self.worst[1:], gaps[1:], outputs[1:]):
            if gap.amount != 0:
                worst.append(Worst(gap, sample, outputs[0], own))
                worst.sort(key=lambda each: -math.inf if math.isnan(each.gap.amount) else -each.gap.amount)
                del worst[_WORST_KEPT:]

    def _scores(self) -> tuple[ModelScore, ...]:
        scorer = self.choice.scorer
        by_model = [scorer.metrics(position) for position in range(len(self._models))]
        scores = []
        for position, (model, metrics) in enumerate(zip(self._models, by_model)):
            values = {name: metric.of(np.ones(self._count)) for name, metric in metrics.items()}
            differences = {}
            if position:
                for name, metric in metrics.items():
                    differences[name] = statistics.difference(metric, by_model[0][name], self._count)
            if position and self._signal:
                values |= self._signal.signal_to_noise(position)
            worst = [Disagreement(each.sample.name, each.gap.amount, each.gap.detail) for each in self.worst[position]]
            scores.append(
                ModelScore(
                    model=str(model.files[0]),
                    precision=model.description.precision,
                    metrics=values,
                    differences=differences,
                    disagreements=tuple(worst),
                    roc=tuple(scorer.roc(position)),
                )
            )
        return tuple(scores)


def _named_alike(outputs: Outputs, baseline: Outputs) -> Outputs:
    """Two models with one output each need not have the same name for it."""
    return dict(zip(baseline, outputs.values())) if len(outputs) == len(baseline) == 1 else outputs


def _too_low(metric: str, baseline: ModelScore) -> str:
    return (
        f"the baseline's own {wording.title(metric)} is only {wording.value(metric, baseline.metrics[metric])}, so a "
        "drop can hardly show; check its preprocessing, and that the labels are numbered as its classes are"
    )
