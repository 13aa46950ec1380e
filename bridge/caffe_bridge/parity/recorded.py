"""Squares the options given to `verify` with those that an ONNX file recorded."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.core.options import Options
from caffe_bridge.core.ports import Port
from caffe_bridge.core.shapes import show
from caffe_bridge.parity.sizes import Sizes
from caffe_bridge.support.errors import BridgeError, quoted

_FLAGS = {"from_blobs": "--from", "to_blobs": "--to", "stages": "--stage"}


def options_for(file: OnnxFile, given: Options) -> Options:
    """The recorded options. They may be repeated, but not contradicted."""
    if file.record is None:
        return given
    recorded, default = file.record.options, Options()
    for name in (
        field.name for field in dataclasses.fields(Options) if field.name not in ("custom_layers", "input_shapes")
    ):
        value = getattr(given, name)
        if name == "mean" and isinstance(value, str | os.PathLike):
            value = Path(value).name
        if value not in (getattr(default, name), getattr(recorded, name)):
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            raise BridgeError(
                f"{file.path}: was converted with another {flag}, and is judged as it is; leave that option out"
            )
    if recorded.custom_layers and not given.custom_layers:
        raise BridgeError(
            f"{file.path}: was converted with --custom-layers {quoted(str(recorded.custom_layers))}; "
            "being code, that must be given again"
        )
    return dataclasses.replace(recorded, custom_layers=given.custom_layers)


def chosen_sizes(file: OnnxFile, given: Options) -> Sizes | None:
    """With a file at hand, --input-shape picks the size at which to check it."""
    if not given.input_shapes or file.record is None or given.input_shapes == file.record.options.input_shapes:
        return None
    sizes = {port.name: port.example for port in file.inputs}
    for name, shape in given.input_shapes.items():
        port = next((port for port in file.inputs if port.name == name), None)
        if port is None:
            raise BridgeError(f"--input-shape: {file.path} has no input {quoted(name)}")
        ordered = (shape[0], *shape[2:], shape[1]) if port.layout == "nhwc" and len(shape) == 4 else shape
        sizes[name] = tuple(size if isinstance(size, int) else known for size, known in zip(ordered, port.example))
        if len(shape) != len(port.shape) or not port.accepts(sizes[name]):
            raise BridgeError(f"--input-shape: {file.path} takes {port}, not {show(shape)}; convert it with --dynamic")
    return sizes


def require_same_inputs(ours: Sequence[Port], theirs: Sequence[Port], path: Path) -> None:
    examples = {port.name: port.example for port in ours}
    if len(ours) != len(theirs) or not all(
        port.name in examples and port.accepts(examples[port.name]) for port in theirs
    ):
        mine, other = (", ".join(map(str, ports)) for ports in (ours, theirs))
        raise BridgeError(
            f"{path}: takes {other}, but the model that it is compared with takes {mine}; was it made from that one?"
        )
