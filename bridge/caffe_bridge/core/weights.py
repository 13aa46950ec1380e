"""Weights that stay in their file until they are needed, and can then be read a few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# Small enough to stay in the processor's cache between being read and being written.
CHUNK_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Weights:
    """`read(start, stop)` gives that range of the flattened values, as float32."""

    shape: tuple[int, ...]
    read: Callable[[int, int], Array]

    @staticmethod
    def of(values: ArrayLike) -> Weights:
        array = np.asarray(values, np.float32)
        flat = array.reshape(-1)
        return Weights(array.shape, lambda start, stop: flat[start:stop])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def array(self) -> Array:
        return self.read(0, self.size).reshape(self.shape)

    def reshape(self, *shape: int) -> Weights:
        return self if shape == self.shape else Weights(shape, self.read)

    def chunks(self) -> Iterator[Array]:
        """The flattened values in order, in whole rows where rows are short."""
        row = math.prod(self.shape[1:])
        step = CHUNK_VALUES // row * row if 0 < row <= CHUNK_VALUES else CHUNK_VALUES
        for start in range(0, self.size, step):
            yield self.read(start, min(start + step, self.size))

    def times(self, factors: Array) -> Weights:
        """The product with factors that broadcast to this shape."""
        row = math.prod(self.shape[1:])
        spread = np.broadcast_to(factors.astype(np.float32), self.shape)

        def read(start: int, stop: int) -> Array:
            first, last = start // row, -(-stop // row)
            product: Array = self.read(first * row, last * row).reshape(-1, *self.shape[1:]) * spread[first:last]
            return product.reshape(-1)[start - first * row : stop - first * row]

        return Weights(self.shape, read)
