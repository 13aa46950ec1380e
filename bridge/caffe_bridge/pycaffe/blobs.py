"""pycaffe's blobs: those that layers read and write, and those that hold weights."""

import abc
import math
import operator
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.live.lending import Lent
from caffe_bridge.live.parameters import Parameter
from caffe_bridge.pycaffe import unsupported
from caffe_bridge.support import limits
from caffe_bridge.support.errors import BridgeError


class Blob(abc.ABC):
    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abc.abstractmethod
    def data(self) -> Array:
        """A view of its memory, which may be written to."""

    @property
    def diff(self) -> NoReturn:
        unsupported.refuse("a blob's diff")

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def num(self) -> int:
        return self._legacy_size(0)

    @property
    def channels(self) -> int:
        return self._legacy_size(1)

    @property
    def height(self) -> int:
        return self._legacy_size(2)

    @property
    def width(self) -> int:
        return self._legacy_size(3)

    def _legacy_size(self, axis: int) -> int:
        return self.shape[axis] if axis < len(self.shape) else 1


class WeightsBlob(Blob):
    def __init__(self, parameter: Parameter, shape: tuple[int, ...]) -> None:
        self.parameter = parameter
        self._shape = shape

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def data(self) -> Array:
        return self.parameter.writable().reshape(self._shape)

    def reshape(self, *sizes: int) -> None:
        if sizes != self._shape:
            raise BridgeError(f"these weights are {show(self._shape)}, which their layer fixes; edit the prototxt")


class DataBlob(Blob):
    """As in Caffe, its memory is kept for as long as it is large enough, so earlier views show later results.

    While `pending` is set, its values have not been worked out yet, and calling that does it.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape: tuple[int, ...] | None = shape
        self._memory = Lent(np.zeros(0, np.float32))
        self._was_read = False
        self.pending: Callable[[], None] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            self.settle()
        assert self._shape is not None
        return self._shape

    @property
    def data(self) -> Array:
        self.settle()
        self._was_read = True
        return self._view()

    @property
    def is_watched(self) -> bool:
        """Whether the next pass should fill it at once: the program holds a view of it, or read the last result."""
        return self._memory.is_held or self._was_read

    def reshape(self, *sizes: int) -> None:
        try:
            shape = tuple(map(operator.index, sizes))
        except TypeError:
            raise BridgeError(f"a blob's sizes are whole numbers, each an argument of its own, not {sizes}") from None
        if min(shape, default=0) < 0 or math.prod(shape) > limits.TENSOR_VALUES:
            raise BridgeError(f"a blob cannot be {show(shape)}; it holds from 0 to {limits.TENSOR_VALUES:,} values")
        if shape != self._shape:
            self.pending = None
        self._shape = shape

    def settle(self) -> None:
        if self.pending:
            self.pending()

    def postpone(self, pending: Callable[[], None], shape: tuple[int, ...] | None) -> None:
        """`shape` is None where it depends on the values, as the number of boxes does."""
        self.pending = pending
        self._shape = shape
        self._was_read = False

    def fill(self, values: Array) -> None:
        self.pending = None
        self._shape = values.shape
        self._was_read = False
        self._view()[...] = values

    def _view(self) -> Array:
        count = self.count
        if count > self._memory.array.size:
            self._memory = Lent(np.zeros(count, np.float32))
        return self._memory.lend()[:count].reshape(self.shape)
