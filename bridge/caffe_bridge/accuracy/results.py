"""What `evaluate` gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """A model's metric minus the baseline's, and the 95% confidence interval of that, or NaN for none."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Disagreement:
    """How far a model's result for one sample is from the baseline's, from 0 up, and what each of them said."""

    sample: str
    amount: float
    detail: str


@dataclass(frozen=True)
class ModelScore:
    """The baseline has no `differences`. `roc` is pairs of false and true acceptance rates, for verification."""

    model: str
    precision: str
    metrics: dict[str, float]
    differences: dict[str, Difference]
    disagreements: tuple[Disagreement, ...] = ()
    roc: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Evaluation:
    """`models` starts with the baseline. `max_drop` applies to `metric`, which judges `output`, or else all."""

    task: str
    output: str | None
    samples: int
    has_labels: bool
    metric: str
    models: tuple[ModelScore, ...]
    max_drop: float | None
    failures: tuple[str, ...]

    def is_within_limit(self, model: ModelScore) -> bool:
        if self.max_drop is None or self.metric not in model.differences:
            return True
        # Rounded, so that a drop of exactly the limit passes. NaN does not.
        return round(-model.differences[self.metric].value, 12) <= self.max_drop

    @property
    def passed(self) -> bool:
        return all(map(self.is_within_limit, self.models))

    def __bool__(self) -> bool:
        return self.passed
