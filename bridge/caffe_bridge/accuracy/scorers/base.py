"""What every scorer offers."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from caffe_bridge.accuracy.statistics import Metric
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs.samples import Sample

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Gap:
    """How far a model's result for one sample is from the baseline's, and in words."""

    amount: float
    detail: str


class Scorer(abc.ABC):
    """Models go by position, and model 0 is the baseline."""

    @abc.abstractmethod
    def add(self, sample: Sample, outputs: Sequence[Outputs]) -> list[Gap]:
        """Takes every model's outputs for one sample, and gives each model's gap.

        A sample with no label raises `Unlabelled`, and leaves nothing behind.
        """

    @abc.abstractmethod
    def metrics(self, model: int) -> dict[str, Metric]:
        """The first is the task's main metric."""

    def roc(self, model: int) -> list[tuple[float, float]]:
        return []
