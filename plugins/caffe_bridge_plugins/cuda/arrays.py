"""Device arrays, as `__cuda_array_interface__` describes them."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

from caffe_bridge_plugins.errors import PluginError, require
from caffe_bridge_plugins.operations.launch import ITEM_SIZES, Shape

_DTYPES = {"<f4": "float32", "<f2": "float16"}


class CudaArray(Protocol):
    """A pycuda GPUArray, a PyTorch or CuPy tensor on a GPU, or the like."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class View:
    """A contiguous float32 or float16 array."""

    address: int
    shape: Shape
    dtype: str
    is_read_only: bool
    stream: int | None
    """The stream on which its owner may still be writing it."""

    @property
    def size_in_bytes(self) -> int:
        return math.prod(self.shape) * ITEM_SIZES[self.dtype]

    def overlaps(self, other: "View") -> bool:
        """Whether the two share any byte."""
        ends = (self.address + self.size_in_bytes, other.address + other.size_in_bytes)
        return max(self.address, other.address) < min(ends)


def view(name: str, array: CudaArray) -> View:
    """Describe an array. Raises PluginError, which calls it `name`, if the kernels cannot work on it."""
    try:
        interface = array.__cuda_array_interface__
    except AttributeError as error:
        kind = type(array).__name__
        raise PluginError(f"{name} is a {kind} with no __cuda_array_interface__; copy it to the GPU first") from error
    typestr = interface["typestr"]
    require(typestr in _DTYPES, f"{name} must be float32 or float16, not {typestr}")
    require(interface.get("mask") is None, f"{name} has a mask, which the kernels cannot follow")
    dtype = _DTYPES[typestr]
    shape = tuple(map(int, interface["shape"]))
    require(
        _is_contiguous(shape, interface.get("strides"), ITEM_SIZES[dtype]),
        f"{name} must be contiguous in C order; make a contiguous copy",
    )
    address, is_read_only = interface["data"]
    address = int(address or 0)
    require(address % ITEM_SIZES[dtype] == 0, f"{name} must start at a multiple of {ITEM_SIZES[dtype]} bytes")
    return View(address, shape, dtype, bool(is_read_only), interface.get("stream"))


def _is_contiguous(shape: Shape, strides: Shape | None, item_size: int) -> bool:
    if strides is None or 0 in shape:
        return True
    return all(
        size == 1 or strides[axis] == item_size * math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)
    )
