"""Which of Triton's backends serves a model, with which files, and in how large a batch."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from caffe_bridge.artifacts import onnx_file
from caffe_bridge.artifacts.engine_record import EngineRecord, path_beside
from caffe_bridge.artifacts.kinds import kind_of
from caffe_bridge.core.ports import Port, Range
from caffe_bridge.serve.triton.config import DATA_TYPES, Servable
from caffe_bridge.support.errors import BridgeError, listed, log, quoted

DEFAULT_MAX_BATCH = 16
# The file that each backend looks for in a version's folder.
MODEL_FILES = {"onnxruntime": "model.onnx", "tensorrt": "model.plan", "python": "model.py"}

_PYTHON_MODEL = {"model.py": Path(__file__).with_name("model.py")}
# The name is a folder and a part of each URL, and the Python backend cannot open a path outside ASCII.
_NAME = re.compile(r"\w[\w-]*(\.[\w-]+)*", re.ASCII)
# A version's folder is on the Python backend's import path.
_IMPORTABLE = (".py", ".pyc", ".so")


def servable(path: Path, force_python: bool) -> Servable:
    kind = kind_of(path)
    if kind == "caffe":
        raise BridgeError(f"{path}: is not an ONNX file or an engine; make one with `convert`, and package that")
    if not _NAME.fullmatch(path.stem):
        raise BridgeError(
            f"{path}: the model is named after the file, and {quoted(path.stem)} is no name for Triton; rename the "
            'file with ASCII letters, digits, "_" and "-", and single dots between them'
        )
    model = (_onnx if kind == "onnx" else _engine)(path, force_python)
    problems = [
        f"{path}: {quoted(port.name)} has the type {port.dtype}, which cannot be packaged; make it float32"
        for port in (*model.inputs, *model.outputs)
        if port.dtype not in DATA_TYPES
    ]
    if not model.inputs:
        problems.append(f"{path}: has no inputs, and Triton needs one; convert it with --from")
    if problems:
        raise BridgeError(*problems)
    return model


def _onnx(path: Path, force_python: bool) -> Servable:
    file = onnx_file.read(path)
    graph, names = file.model.graph, {port.name for port in (*file.inputs, *file.outputs)}
    for value in (*graph.input, *graph.output):
        if value.name in names and not value.type.tensor_type.HasField("shape"):
            raise BridgeError(
                f"{path}: {quoted(value.name)} has no declared shape, and Triton needs one; run ONNX shape inference"
            )
    contents = {"model.onnx": path, **(_PYTHON_MODEL if force_python else {})}
    for data in file.data_files:
        if data.name.lower() in ("model.onnx", "model.engine") or data.name.lower().endswith(_IMPORTABLE):
            raise BridgeError(
                f"{path}: its weights file {quoted(data.name)} would be taken for a model or for code; "
                "save the model again with a weights file that ends in .data"
            )
        contents[data.name] = data
    independent = bool(file.record and file.record.independent_samples)
    batch = _max_batch_size(path, independent, (*file.inputs, *file.outputs), {})
    return Servable(path.stem, "python" if force_python else "onnxruntime", batch, file.inputs, file.outputs, contents)


def _engine(path: Path, force_python: bool) -> Servable:
    record = EngineRecord.of(path)
    if obstacle := _why_not_tensorrt(record):
        log.info(f"{path}: {obstacle}, so it is served by the Python backend")
    if obstacle or force_python:
        backend = "python"
        contents = {"model.engine": path, "model.engine.json": path_beside(path), **_PYTHON_MODEL}
        log.info(f"the server's Python needs caffe-bridge with its gpu extra, and {record.built_with}")
    else:
        backend, contents = "tensorrt", {"model.plan": path}
        log.info(f"the server needs {record.built_with}, and a GPU like the one built for: {record.target}")
    batch = _max_batch_size(path, record.independent_samples, (*record.inputs, *record.outputs), record.profile)
    return Servable(path.stem, backend, batch, record.inputs, record.outputs, contents, record.profile)


def _why_not_tensorrt(record: EngineRecord) -> str | None:
    if record.runtime != "tensorrt":
        return f"Triton's TensorRT backend cannot load an engine of {record.built_with}"
    if record.plugins:
        return f"Triton's TensorRT backend cannot load the Python plugins that it needs ({listed(record.plugins)})"
    if scalars := [port.name for port in (*record.inputs, *record.outputs) if not port.shape]:
        return f"a configuration for Triton's TensorRT backend cannot describe a scalar ({listed(scalars)})"
    return None


def _max_batch_size(path: Path, independent: bool, ports: Sequence[Port], profile: Mapping[str, Range]) -> int:
    """0 unless the server may join any requests. The ports are checked too, since a graph may have been edited."""
    leading = [bool(port.shape) and isinstance(port.shape[0], str) for port in ports]
    if not any(leading):
        reason = "its batch size is fixed; convert with --dynamic batch to let it vary"
    elif not (independent and all(leading)):
        reason = "nothing shows that each sample has a row of its own in every input and output, apart from the others"
    elif (least := max((bounds.min[0] for bounds in profile.values()), default=1)) > 1:
        reason = f"its profile starts at a batch of {least}; build with a --min-shape whose batch is 1"
    else:
        return min((bounds.max[0] for bounds in profile.values()), default=DEFAULT_MAX_BATCH)
    log.info(f"{path}: requests will not be batched, since {reason}")
    return 0
