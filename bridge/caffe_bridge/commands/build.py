"""`build`."""

import contextlib
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import caffe_bridge_plugins
from caffe_bridge.artifacts import onnx_file
from caffe_bridge.artifacts.engine_record import EngineRecord, path_beside
from caffe_bridge.artifacts.kinds import kind_of
from caffe_bridge.core.options import check_choice
from caffe_bridge.engine import builder, profiles, rewrite, session
from caffe_bridge.engine.profiles import Shapes
from caffe_bridge.support import files
from caffe_bridge.support.errors import BridgeError
from caffe_bridge.support.files import PathLike
from caffe_bridge_plugins.cuda import driver
from caffe_bridge_plugins.tensorrt import runtimes


def build(
    model: PathLike,
    *,
    output: PathLike,
    plugins: rewrite.Plugins = "needed",
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    runtime: Literal["tensorrt", "rtx"] | None = None,
    tf32: bool = False,
    workspace: int | None = None,
    timing_cache: PathLike | None = None,
    device: int | None = None,
) -> EngineRecord:
    """Build a TensorRT engine from an ONNX file, and write its record beside it. `workspace` is in bytes."""
    check_choice("--plugins", plugins, get_args(rewrite.Plugins))
    source, engine, cache = Path(model), Path(output), None if timing_cache is None else Path(timing_cache)
    if kind_of(source) != "onnx":
        raise BridgeError(f"{source}: is not an ONNX file; make one with `convert`, and build that")
    file = onnx_file.read(source)
    for path in filter(None, [engine, path_beside(engine), cache]):
        files.check_output(path, [source, *file.data_files])
    if cache and cache.resolve() in (engine.resolve(), path_beside(engine).resolve()):
        raise BridgeError(f"{cache}: is also the engine or its record; give the timing cache a name of its own")
    profile = profiles.profile(file.inputs, min_shapes or {}, opt_shapes or {}, max_shapes or {})
    wanted = rewrite.rewrite(file, plugins)
    cached = None if cache is None else cache.read_bytes() if cache.exists() else b""

    with session.plugin_errors(), contextlib.ExitStack() as stack:
        chosen = runtimes.load(runtime)
        if device is not None or not chosen.builds_without_gpu:
            if problem := driver.gpu_problem(device or 0):
                raise BridgeError(f"this build needs a GPU, and {problem}; --runtime rtx with no --device needs none")
            stack.enter_context(driver.primary_context(device or 0))
        if wanted:
            caffe_bridge_plugins.register(chosen.name)
        built = builder.build(file, chosen, builder.Settings(profile, tf32, workspace, cached, device))
    if built.plugin_layers != wanted.total():
        raise BridgeError(
            f"{source}: {chosen.title} made {built.plugin_layers} plugin layers of {wanted.total()} plugin nodes, so "
            "no engine was written"
        )

    inputs = tuple(replace(port, example=profile[port.name].opt) if port.varies else port for port in file.inputs)
    record = EngineRecord(
        **vars(replace(file.description, inputs=inputs)),
        runtime=chosen.name,
        runtime_version=chosen.version,
        target=built.target,
        source=source.name,
        tf32=tf32,
        profile=profile,
        plugins=tuple(sorted(wanted)),
        plugin_layers=built.plugin_layers,
        sha256=hashlib.sha256(built.plan).hexdigest(),
    )
    # Both are written out before either takes its real name.
    with files.replacing(path_beside(engine)) as record_file:
        record_file.write(record.dumps().encode())
        record_file.flush()
        with files.replacing(engine) as engine_file:
            engine_file.write(built.plan)
    if cache and built.timing_cache is not None:
        with files.replacing(cache) as cache_file:
            cache_file.write(built.timing_cache)
    return record
