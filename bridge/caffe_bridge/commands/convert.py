"""`convert`."""

import os
from dataclasses import dataclass
from pathlib import Path

from caffe_bridge.core.options import Options
from caffe_bridge.core.ports import Port
from caffe_bridge.load import loader
from caffe_bridge.support import files
from caffe_bridge.support.files import PathLike


@dataclass(frozen=True)
class Conversion:
    """`files` is the model, and after it the external data of one past 2 GB."""

    files: tuple[Path, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: int
    nodes: int


def option_files(options: Options) -> list[PathLike | None]:
    return [options.custom_layers, options.mean if isinstance(options.mean, str | os.PathLike) else None]


def convert(
    net: PathLike, weights: PathLike | None = None, *, output: PathLike, options: Options | None = None
) -> Conversion:
    """Write a Caffe model as an ONNX file."""
    sources, options = loader.Sources.of(net, weights), options or Options()
    files.check_output(Path(output), [*sources.paths, *option_files(options)])
    loaded = loader.load(sources, options)

    # A refusal need not wait for onnx to load.
    from caffe_bridge.export.exporter import export

    record, nodes, written = export(loaded, sources, options, Path(output))
    return Conversion(tuple(written), record.inputs, record.outputs, len(loaded.rows), nodes)
