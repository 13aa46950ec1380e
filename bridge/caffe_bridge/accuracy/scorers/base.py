"""What every scorer offers."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from caffe_bridge.accuracy.statistics import Metric
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs.samples import Sample
from caffe_bridge.support.errors import BridgeError, quoted

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Gap:
    """How far a model's result for one sample is from the baseline's, and in words."""

    amount: float
    detail: str


def same_shaped(name: str, outputs: Sequence[Outputs]) -> list[Array]:
    """Each model's value of one output, in the shape of the baseline's. Only axes of size 1 may differ."""
    baseline = outputs[0][name]
    for each in outputs:
        if each[name].squeeze().shape != baseline.squeeze().shape:
            raise BridgeError(
                f"the output {quoted(name)} is {show(each[name].shape)} in a model and {show(baseline.shape)} in the "
                "baseline; convert both with the same input shape and cut"
            )
    return [each[name].reshape(baseline.shape) for each in outputs]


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
