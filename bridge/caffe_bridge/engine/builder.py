"""Hands a rewritten ONNX model to TensorRT, and turns its refusals into ones that name the Caffe layer."""

from dataclasses import dataclass
from typing import Any

import onnx

from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.core.ports import Range
from caffe_bridge.engine import rewrite, session
from caffe_bridge.support import progress
from caffe_bridge.support.errors import BridgeError
from caffe_bridge_plugins.tensorrt.runtimes import Runtime

_REMEDY = "cut the net before it with `convert --to`, or run the ONNX file in onnxruntime"
_MOST_TOP_K = 3840


@dataclass(frozen=True)
class Settings:
    profile: dict[str, Range]
    tf32: bool
    workspace: int | None
    timing_cache: bytes | None
    device: int | None


@dataclass(frozen=True)
class Built:
    plan: bytes
    target: str
    plugin_layers: int
    timing_cache: bytes | None


def build(file: OnnxFile, runtime: Runtime, settings: Settings) -> Built:
    _refuse_known_gaps(file, runtime)
    trt, messages = runtime.module, session.Messages(runtime)
    try:
        builder = trt.Builder(messages.logger)
    except TypeError as error:  # how the bindings report a null builder
        raise BridgeError(f"{runtime.title} cannot start{messages.first()}") from error
    network = builder.create_network(runtime.network_flags)
    parser = trt.OnnxParser(network, messages.logger)
    if not parser.parse(file.model.SerializeToString(), str(file.path.absolute())):
        raise BridgeError(*_parse_errors(file, runtime, parser, messages))
    plugin_layers = sum(network.get_layer(index).type == trt.LayerType.PLUGIN_V3 for index in range(network.num_layers))

    config = builder.create_builder_config()
    target = runtime.target(config, settings.device)
    (config.set_flag if settings.tf32 else config.clear_flag)(trt.BuilderFlag.TF32)
    if settings.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace)
    cache = None if settings.timing_cache is None else config.create_timing_cache(settings.timing_cache)
    if settings.timing_cache is not None and (cache is None or not config.set_timing_cache(cache, False)):
        raise BridgeError(f"--timing-cache: it is damaged, or from another GPU or version; delete it{messages.first()}")
    if settings.profile:
        profile = builder.create_optimization_profile()
        for name, bounds in settings.profile.items():
            profile.set_shape(name, *bounds)
        config.add_optimization_profile(profile)

    with progress.task("Building the engine"):
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        hint = "; if the net cannot take every shape of the profile, give --min-shape and --max-shape" * bool(
            settings.profile
        )
        raise BridgeError(
            f"{file.path}: {_culprit(file, messages)}{runtime.title} cannot build it{messages.first()}{hint}"
        )
    return Built(
        bytes(plan), target, plugin_layers, None if cache is None else bytes(config.get_timing_cache().serialize())
    )


def _refuse_known_gaps(file: OnnxFile, runtime: Runtime) -> None:
    """TensorRT finds these late, or in words that name no layer."""
    graph, problems = file.model.graph, []
    small = {each.name: each for each in graph.initializer if list(each.dims) == [1]}
    for node in graph.node:
        cause = ""
        if node.op_type == "NonZero":
            cause = "its shapes depend on its data, and an engine's must follow from its inputs' shapes"
        elif (
            node.op_type == "TopK"
            and node.input[1] in small
            and onnx.numpy_helper.to_array(small[node.input[1]])[0] > _MOST_TOP_K
        ):
            cause = f"{runtime.title} takes a top_k of at most {_MOST_TOP_K}"
        if cause:
            problems.append(f"{file.path}: {rewrite.label(node)}: {cause}; {_REMEDY}")
    if problems:
        raise BridgeError(*problems)


def _parse_errors(file: OnnxFile, runtime: Runtime, parser: Any, messages: session.Messages) -> list[str]:
    """The first error only: the later ones are of nodes that lost their input to it."""
    if not parser.num_errors:
        return [f"{file.path}: {runtime.title} cannot read it{messages.first()}"]
    error = parser.get_error(0)
    node = next((node for node in file.model.graph.node if node.name and node.name == error.node_name()), None)
    place = f"{rewrite.label(node)}: " if node else ""
    return [f"{file.path}: {place}{runtime.title} cannot build it ({' '.join(error.desc().split())}); {_REMEDY}"]


def _culprit(file: OnnxFile, messages: session.Messages) -> str:
    """The layer whose node TensorRT's first error names."""
    named = [
        node
        for node in file.model.graph.node
        if len(node.name) > 2 and messages.errors and node.name in messages.errors[0]
    ]
    return f"{rewrite.label(max(named, key=lambda node: len(node.name)))}: " if named else ""
