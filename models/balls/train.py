"""Makes the weights of balls.prototxt: its colour filters are written down, and its two heads fitted to drawn frames.

Run it from the repository's root: python -m models.balls.train [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from sklearn.linear_model import LogisticRegression, Ridge

import caffe_bridge
from models import caffemodel_writer

Array = NDArray[Any]

HERE = Path(__file__).parent
HEIGHT, WIDTH, CELL, PRIOR, WINDOW = 120, 160, 8, 24, 5
FRAMES = 300
# How much redder, and how much greener, a BGR pixel is than grey.
COLOURS = [np.reshape([[-10, -10, 20], [-10, 20, -10]], (2, 3, 1, 1)), np.full(2, -8)]


class Ball(NamedTuple):
    """In the net's pixels."""

    label: int
    x: float
    y: float
    size: float


SHOWN = [Ball(1, 34, 38, 27), Ball(2, 83, 84, 22), Ball(1, 127, 49, 21)]


def draw(balls: list[Ball], zoom: int = 4) -> Image.Image:
    frame = Image.linear_gradient("L").resize((WIDTH * zoom, HEIGHT * zoom)).point(lambda shade: 235 - shade // 3)
    frame = frame.convert("RGB")
    for label, x, y, size in balls:
        corners = [zoom * each for each in (x - size / 2, y - size / 2, x + size / 2, y + size / 2)]
        ImageDraw.Draw(frame).ellipse(corners, fill=(205, 55, 50) if label == 1 else (50, 185, 70))
    return frame


def fit_heads(caffemodel: Path) -> dict[str, list[Array]]:
    """Each frame has one ball, and the cell that holds its centre should find it."""
    random = np.random.default_rng(0)
    balls = [
        Ball(1 + index % 2, random.uniform(15, WIDTH - 15), random.uniform(15, HEIGHT - 15), random.uniform(20, 28))
        for index in range(FRAMES)
    ]
    frames = np.stack([np.asarray(draw([ball]).resize((WIDTH, HEIGHT))) for ball in balls])
    options = caffe_bridge.Options(
        to_blobs=["cells"], dynamic="batch", mean=[128], scale=[1 / 128], swap_rb=True, layout="nhwc"
    )
    cells = caffe_bridge.run(HERE / "balls.prototxt", caffemodel, inputs=frames, options=options)["cells"]
    padded = np.pad(cells, [(0, 0), (0, 0), *[(WINDOW // 2,) * 2] * 2])
    windows = np.moveaxis(sliding_window_view(padded, (1, 1, WINDOW, WINDOW)), 1, 3)
    windows = windows.reshape(FRAMES, HEIGHT // CELL, WIDTH // CELL, -1)

    label, x, y, size = np.transpose(balls)
    holders = np.arange(FRAMES), (y // CELL).astype(int), (x // CELL).astype(int)
    labels = np.zeros(windows.shape[:3])
    labels[holders] = label
    shifts = (np.stack([x, y]) % CELL - CELL / 2) / PRIOR / 0.1
    offsets = np.column_stack([*shifts, *[np.log(size / PRIOR) / 0.2] * 2])
    heads = {
        "loc": Ridge(0.01).fit(windows[holders], offsets),
        "conf": LogisticRegression(class_weight={1: 10, 2: 10}).fit(windows.reshape(labels.size, -1), labels.ravel()),
    }
    return {name: [head.coef_.reshape(-1, 2, WINDOW, WINDOW), head.intercept_] for name, head in heads.items()}


def main(folder: Path) -> None:
    caffemodel = folder / "balls.caffemodel"
    caffemodel_writer.write(caffemodel, [("colours", COLOURS)])
    caffemodel_writer.write(caffemodel, [("colours", COLOURS), *fit_heads(caffemodel).items()])
    draw(SHOWN).save(folder / "frame.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else HERE)
