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
    values = {FORMAT_FIELD: FORMAT_VERSION, **dataclasses.asdict(operation)}
    return {name: np.array(values[name], dtype, ndmin=1) for name, dtype in declared(type(operation)).items()}


def decode(kind: type[Operation], arrays: Mapping[str, NDArray[Any]]) -> Operation:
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
    require(
        array.dtype.kind in ("fi" if annotation is float else "i"),
        f"the field {name} must hold {'numbers' if annotation is float else 'integers'}, not {array.dtype}",
    )
    if annotation not in (int, float):
        return tuple(array.tolist())
    require(array.size == 1, f"the field {name} must hold one value, not {array.size}")
    return float(array[0]) if annotation is float else int(array[0])
