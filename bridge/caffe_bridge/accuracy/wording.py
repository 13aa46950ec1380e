"""Metrics and verdicts in words, for the terminal and the report alike."""

import math

from caffe_bridge.accuracy.results import Difference, Evaluation, ModelScore

_TITLES = {
    "top1": "top-1 accuracy",
    "top5": "top-5 accuracy",
    "top1_agreement": "agreement of top-1",
    "cosine": "cosine to the baseline",
    "neighbour_agreement": "agreement of nearest neighbours",
    "verification_accuracy": "verification accuracy",
    "roc_auc": "area under the ROC curve",
    "map": "mAP at IoU 0.5 to 0.95",
    "map50": "mAP at IoU 0.5",
    "map_to_baseline": "mAP against the baseline's boxes",
    "miou": "mean IoU",
    "pixel_accuracy": "pixel accuracy",
    "pixel_agreement": "agreement of pixels",
    "snr_db": "signal to noise",
}


def _parts(metric: str) -> tuple[str, str]:
    """A metric of one output among several has the key "METRIC:OUTPUT"."""
    kind, _, output = metric.partition(":")
    return kind, output


def title(metric: str) -> str:
    kind, output = _parts(metric)
    return f"{_TITLES[kind]} of {output}" if output else _TITLES[kind]


def value(metric: str, number: float) -> str:
    kind, _ = _parts(metric)
    if kind == "snr_db":
        return "exact" if number == math.inf else f"{number:.1f} dB"
    return f"{number:.5f}" if kind == "cosine" else f"{number:.2%}"


def change(metric: str, number: float) -> str:
    """Shares change by percentage points."""
    return f"{number:+.5f}" if _parts(metric)[0] == "cosine" else f"{100 * number:+.2f}"


def difference(metric: str, found: Difference) -> str:
    unit = "" if _parts(metric)[0] == "cosine" else " points"
    if math.isnan(found.low):
        return f"{change(metric, found.value)}{unit} (too few samples for an interval)"
    return f"{change(metric, found.value)}{unit} ({change(metric, found.low)} to {change(metric, found.high)})"


def verdict(result: Evaluation, model: ModelScore) -> str:
    found = model.differences[result.metric]
    words = f"{title(result.metric)} {value(result.metric, model.metrics[result.metric])}"
    words += f", a change of {difference(result.metric, found)}"
    if result.max_drop is None:
        return words
    if not result.is_within_limit(model):
        return f"{words}: past the allowed drop"
    if math.isnan(found.low) or found.low < -result.max_drop:
        return f"{words}: within the allowed drop, though the samples are too few to be sure of it"
    return f"{words}: within the allowed drop"
