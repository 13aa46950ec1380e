"""An operation's fields as TensorRT carries them, from an ONNX node and through a saved engine."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffe_bridge_plugins.errors import require
from caffe_bridge_plugins.identity import FORMAT_FIELD, FORMAT_VERSION
from caffe_bridge_plugins.operations import Operation


def declared(kind: type[Operation]) -> dict[str, str]:
    """The name and type of each field."""
    own = {field.name: "float32" if field.type is float else "int32" for field in dataclasses.fields(kind)}
    return {FORMAT_FIELD: "int32", **own}


def encode(operation: Operation) -> dict[str, NDArray[Any]]:
    """The fields that a saved engine holds, in order."""
    values = {FORMAT_FIELD: FORMAT_VERSION, **dataclasses.asdict(operation)}
    return {name: np.array(values[name], dtype, ndmin=1) for name, dtype in declared(type(operation)).items()}


def decode(kind: type[Operation], arrays: Mapping[str, NDArray[Any]]) -> Operation:
    """The operation that has these fields. Raises PluginError if one is missing or wrong."""
    # The version comes first, since a newer format explains any other surprise.
    version = _value(arrays, FORMAT_FIELD, int)
    require(
        version <= FORMAT_VERSION,
        f"its fields are in format {version}, but this caffe-bridge reads up to {FORMAT_VERSION}; upgrade caffe-bridge",
    )
    require(version >= 1, f"{FORMAT_FIELD} must be 1 or more, not {version}")
    return kind(**{field.name: _value(arrays, field.name, field.type) for field in dataclasses.fields(kind)})


def _value(arrays: Mapping[str, NDArray[Any]], name: str, annotation: object) -> Any:
    require(name in arrays, f"the field {name} is missing; convert the model again")
    array = np.ravel(arrays[name])
    if annotation is float:
        require(array.dtype.kind in "fi", f"the field {name} must hold numbers, not {array.dtype}")
        return float(_only(array, name))
    require(array.dtype.kind == "i", f"the field {name} must hold integers, not {array.dtype}")
    require(np.array_equal(array, array.astype(np.int32)), f"the field {name} must fit in 32 bits, not be {array}")
    return int(_only(array, name)) if annotation is int else tuple(array.tolist())


def _only(array: NDArray[Any], name: str) -> Any:
    require(array.size == 1, f"the field {name} must hold one value, not {array.size}")
    return array[0]
