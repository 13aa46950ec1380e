"""What every operation offers."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from caffe_bridge_plugins.errors import require
from caffe_bridge_plugins.operations.launch import ITEM_SIZES, VECTOR_BYTES, Buffers, Kernel, Launch, Shape

Size = TypeVar("Size")
_FLOAT32_MAX = 3.4028235e38


class Arithmetic(Protocol[Size]):
    """Shape rules are written over this, since TensorRT's sizes are expressions while it builds."""

    def constant(self, number: int) -> Size: ...
    def product(self, first: Size, second: Size) -> Size: ...
    def least(self, first: Size, second: Size) -> Size: ...


class Numbers:
    def constant(self, number: int) -> int:
        return number

    def product(self, first: int, second: int) -> int:
        return first * second

    def least(self, first: int, second: int) -> int:
        return min(first, second)


@dataclass(frozen=True)
class Operation(abc.ABC):
    """An operation with one output. Its dataclass fields are the plugin's fields, and its name the plugin's name."""

    input_count: ClassVar[int] = 1
    dtypes: ClassVar[tuple[str, ...]] = ("float32",)
    """The inputs all have one of these types."""

    def output_dtype(self, dtype: str) -> str:
        return dtype

    @abc.abstractmethod
    def output_shape(self, shapes: Sequence[Sequence[Size]], sizes: Arithmetic[Size]) -> tuple[Size, ...]:
        """The shape rule, which also refuses inputs of the wrong rank."""

    def check_sizes(self, shapes: Sequence[Shape]) -> None:
        """Refuse inputs that do not fit each other. A size of -1 is not known yet."""
        self.output_shape(shapes, Numbers())

    def workspace_bytes(self, shapes: Sequence[Shape]) -> int:
        """Enough for these shapes and for any smaller ones."""
        return 0

    @abc.abstractmethod
    def launches(self, shapes: Sequence[Shape], dtype: str, buffers: Buffers, shared_limit: int) -> list[Launch]:
        """What to launch, in order, on one stream; nothing where the output is empty."""

    def kernels(self, shapes: Sequence[Shape], dtype: str, shared_limit: int) -> set[Kernel]:
        """The kernels that these shapes may need, wherever the tensors turn out to lie."""
        addresses = [address for address in (2, 4, 8, VECTOR_BYTES) if address >= ITEM_SIZES[dtype]]
        return {
            launch.kernel
            for address in addresses
            for launch in self.launches(shapes, dtype, Buffers((address,) * len(shapes), address), shared_limit)
        }


def show(shape: Sequence[int]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "scalar"


def may_equal(first: int, second: int) -> bool:
    return first == second or first < 0 or second < 0


def require_float32(name: str, value: float, least: float = -math.inf) -> None:
    require(abs(value) <= _FLOAT32_MAX or math.isinf(value), f"{name} must be a float32 number, not {value}")
    require(value >= least, f"{name} must be {least:g} or more, not {value}")
