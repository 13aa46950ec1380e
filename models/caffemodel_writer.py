"""Writes weights as a caffemodel, in Caffe's current format."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

LAYER, NAME, BLOBS = 100, 1, 7
SHAPE, DIM, DATA = 7, 1, 5


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def blob(values: ArrayLike) -> bytes:
    array = np.asarray(values, "<f4")
    return field(SHAPE, field(DIM, b"".join(map(varint, array.shape)))) + field(DATA, array.tobytes())


def write(path: Path, layers: Iterable[tuple[str, Sequence[ArrayLike]]]) -> None:
    with path.open("wb") as file:
        for name, blobs in layers:
            file.write(field(LAYER, field(NAME, name.encode()) + b"".join(field(BLOBS, blob(each)) for each in blobs)))
