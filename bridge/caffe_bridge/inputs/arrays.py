"""NumPy's own files. Nothing in them is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.support import files, limits
from caffe_bridge.support.errors import BridgeError, quoted


def is_numpy_file(path: Path) -> bool:
    return files.head(path).startswith((b"\x93NUMPY", b"PK"))


def read(path: Path) -> dict[str, Array]:
    """The arrays of an .npz by name, or the one of an .npy under the name ""."""
    if not is_numpy_file(path):
        raise BridgeError(f"{path}: is not an .npy or .npz file; save it with numpy.save or numpy.savez")
    try:
        if not files.head(path).startswith(b"PK"):
            with path.open("rb") as file:
                return {"": _array(file, path.stat().st_size, str(path))}
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                with archive.open(entry) as member:
                    arrays[name] = _array(member, entry.file_size, f"{path}: {quoted(name)}")
    except (ValueError, EOFError, OSError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise BridgeError(f"{path}: is truncated, damaged or not NumPy's; save it again ({error})") from error
    if not arrays:
        raise BridgeError(f"{path}: holds no arrays")
    return arrays


def _array(file: IO[bytes], size: int, place: str) -> Array:
    """The header is checked first, since NumPy takes the memory that it asks for before reading any."""
    major, _ = np.lib.format.read_magic(file)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)
    if dtype.kind not in "fiub":
        kind = "Python objects, which are never unpickled" if dtype.hasobject else f"values of type {dtype}"
        raise BridgeError(f"{place}: holds {kind}; save an array of real numbers")
    if math.prod(shape) > limits.TENSOR_VALUES:
        raise BridgeError(f"{place}: is {show(shape)}, past the limit of {limits.TENSOR_VALUES:,} values")
    if math.prod(shape) * dtype.itemsize > size:
        raise BridgeError(f"{place}: is truncated; save or copy it again")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """As numpy.savez, which would take a blob named "file" for its own argument."""
    with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
