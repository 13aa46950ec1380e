"""Trains digits.prototxt on scikit-learn's digits, with caffe-bridge's two backward passes.

Run it from the repository's root: python -m models.digits.train [FOLDER]
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits

import caffe_bridge
from models import caffemodel_writer

Array = NDArray[Any]

HERE = Path(__file__).parent
FILTERS, WIDTH = 24, 16
TRAINING_PICTURES, STEPS, PAIRS = 1400, 3000, 128
# Squared distances: different digits are pushed past the margin, and a pair under the threshold counts as one digit.
MARGIN, THRESHOLD = 2.0, 0.9


def digits() -> tuple[Array, Array]:
    """Pictures of [N, 1, 8, 8] from 0 to 255, and their labels."""
    data = load_digits()
    return np.rint(data.images[:, None] * 255 / 16), data.target


def embed(weights: list[Array], pictures: Array) -> tuple[Array, Callable[[Array], list[Array]]]:
    """One tower of the prototxt, and the function from its output's gradient to its weights'."""
    filters, filter_bias, matrix, bias = weights
    padded = np.pad(pictures[:, 0] / 256, [(0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, 9)  # type: ignore[call-overload, unused-ignore]
    active = np.maximum(patches @ filters.reshape(FILTERS, 9).T + filter_bias, 0).reshape(-1, 4, 2, 4, 2, FILTERS)
    pooled = active.max(axis=(2, 4), keepdims=True)
    flat = pooled.reshape(-1, 16, FILTERS).swapaxes(1, 2).reshape(len(pictures), -1)
    features = flat @ matrix.T + bias

    def backward(gradient: Array) -> list[Array]:
        at_features = caffe_bridge.l2norm_backward(features, gradient)
        at_pooled = (at_features @ matrix).reshape(-1, FILTERS, 16).swapaxes(1, 2).reshape(pooled.shape)
        at_active = (at_pooled * ((active == pooled) & (active > 0))).reshape(-1, FILTERS)
        return [
            (at_active.T @ patches).reshape(filters.shape),
            at_active.sum(axis=0),
            at_features.T @ flat,
            at_features.sum(axis=0),
        ]

    return caffe_bridge.l2norm(features), backward


def draw_pairs(random: np.random.Generator, labels: Array, count: int) -> tuple[Array, Array]:
    """Indices of pairs of two pictures, every other pair being of one digit."""
    left = random.integers(len(labels), size=count)
    is_wanted = (labels[left, None] == labels) == (np.arange(count) % 2 == 0)[:, None]
    is_wanted[np.arange(count), left] = False
    return left, (random.random(is_wanted.shape) * is_wanted).argmax(axis=1)


def train(pictures: Array, labels: Array, steps: int = STEPS) -> list[Array]:
    """Contrastive loss, with Adam."""
    random = np.random.default_rng(0)
    weights = [
        random.normal(0, 0.4, (FILTERS, 1, 3, 3)),
        np.zeros(FILTERS),
        random.normal(0, 0.05, (WIDTH, FILTERS * 16)),
        np.zeros(WIDTH),
    ]
    means, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
    for step in range(1, steps + 1):
        left, right = draw_pairs(random, labels, PAIRS)
        batch = pictures[np.concatenate([left, right])]
        embeddings, backward = embed(weights, batch + random.normal(0, 25, batch.shape))
        gap = embeddings[:PAIRS] - embeddings[PAIRS:]
        distance = caffe_bridge.reduction(gap, "SUMSQ", axis=1)
        at_distance = np.where(labels[left] == labels[right], 1.0, -1.0 * (distance < MARGIN)) / PAIRS
        at_gap = caffe_bridge.reduction_backward(gap, at_distance, "SUMSQ", axis=1)
        rate = 0.01 * (1 - step / (steps + 1))
        for weight, gradient, mean, square in zip(weights, backward(np.concatenate([at_gap, -at_gap])), means, squares):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            weight -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return weights


def save(weights: list[Array], path: Path) -> None:
    towers = [
        (f"{side}_{name}", blobs)
        for side in ("left", "right")
        for name, blobs in (("conv", weights[:2]), ("fc", weights[2:]))
    ]
    caffemodel_writer.write(path, towers)


def held_out_accuracy(caffemodel: Path, pairs: int = 2000) -> float:
    """The share of pairs of unseen pictures that the saved model judges rightly."""
    pictures, labels = (each[TRAINING_PICTURES:] for each in digits())
    left, right = draw_pairs(np.random.default_rng(1), labels, pairs)
    inputs, options = {"left": pictures[left], "right": pictures[right]}, caffe_bridge.Options(dynamic="batch")
    distance = caffe_bridge.run(HERE / "digits.prototxt", caffemodel, inputs=inputs, options=options)["distance"]
    return float(np.mean((distance < THRESHOLD) == (labels[left] == labels[right])))


def main(folder: Path) -> None:
    pictures, labels = digits()
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    save(train(pictures[:TRAINING_PICTURES], labels[:TRAINING_PICTURES]), folder / "digits.caffemodel")
    unseen, unseen_labels = pictures[TRAINING_PICTURES:, 0].astype(np.uint8), labels[TRAINING_PICTURES:]
    for name, digit, index in (("three", 3, 0), ("another_three", 3, 1), ("eight", 8, 0)):
        Image.fromarray(unseen[unseen_labels == digit][index]).save(folder / "pictures" / f"{name}.png")
    print(f"{held_out_accuracy(folder / 'digits.caffemodel'):.1%} of held-out pairs are judged rightly")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else HERE)
