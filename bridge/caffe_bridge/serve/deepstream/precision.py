"""Moves the precision that `network-mode` asked of TensorRT into the ONNX file."""

from dataclasses import dataclass
from pathlib import Path

from caffe_bridge.core.options import Precision
from caffe_bridge.serve.deepstream.contents import Contents
from caffe_bridge.serve.deepstream.edits import Edits
from caffe_bridge.serve.deepstream.settings import Mode, Settings

_CACHE = "int8-calib-file"
_MODES: dict[Precision, Mode] = {"fp32": Mode.FP32, "fp16": Mode.FP16, "int8": Mode.INT8}


@dataclass(frozen=True)
class Choice:
    """What the engine computes in, and how that reaches TensorRT.

    Attributes:
        engine: The engine's precision.
        file: The ONNX file's. It differs only for a DLA, which narrows a float file itself.
        cache: The old calibration cache, for INT8.
        new_cache: The name of the cache to write for the float file, for INT8 on a DLA.
    """

    engine: Precision
    file: Precision
    cache: Path | None = None
    new_cache: str | None = None


def choose(asked: Precision | None, settings: Settings, edits: Edits, contents: Contents) -> Choice:
    """Take the precision that was asked for or, with none, the one that the old engine had."""
    has_cache = edits.config.string(_CACHE) is not None
    old = _old_precision(settings.mode, has_cache)
    engine = asked or old
    if engine != old:
        edits.set("network-mode", _MODES[engine].value, f"--precision asked for {engine}.")
    elif engine == "fp16" and settings.mode is not Mode.FP16:
        edits.set(
            "network-mode", Mode.FP16.value, "With no calibration cache, nvinfer was already falling back to fp16."
        )
    is_on_dla = settings.dla_core is not None
    if engine != "int8":
        edits.remove(_CACHE, "Only INT8 uses it, and its names are those of the Caffe model.")
        return Choice(engine, "fp32" if is_on_dla else engine)

    if not has_cache:
        contents.missing.append(f"{edits.config.path}: INT8 needs a calibration cache; name one in {_CACHE}")
    cache = contents.find(_CACHE, "restore it, or do without INT8 by --precision fp16")
    if is_on_dla:
        name = contents.new_name("calibration.cache")
        edits.set(_CACHE, name, "A DLA needs a cache. This one has the old scales, under the ONNX file's names.")
        return Choice(engine, "fp32", cache, name)
    edits.remove(
        _CACHE,
        'Its scales are now in the ONNX file. nvinfer will say "Trying FP16 mode", which concerns only the layers '
        "that are not quantised.",
    )
    return Choice(engine, engine, cache)


def _old_precision(mode: Mode, has_cache: bool) -> Precision:
    if mode is Mode.FP32:
        return "fp32"
    return "int8" if has_cache and mode is not Mode.FP16 else "fp16"


def engine_name(onnx_name: str, choice: Choice, settings: Settings) -> str:
    """The name under which nvinfer saves the engine that it builds. With no cache, it calls an INT8 engine fp16."""
    device = f"gpu{settings.gpu}" if settings.dla_core is None else f"dla{settings.dla_core}"
    if choice.new_cache:
        mode = "best" if settings.mode is Mode.BEST else "int8"
    else:
        mode = "fp32" if choice.engine == "fp32" else "fp16"
    return f"{onnx_name}_b{settings.batch_size}_{device}_{mode}.engine"
