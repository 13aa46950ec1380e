"""The arguments of `convert`, and its result as text."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import caffe_bridge
from caffe_bridge.cli.printing import say
from caffe_bridge.cli.shared_options import Net, Weights, with_net_options
from caffe_bridge.core.options import Options
from caffe_bridge.support.errors import counted

if TYPE_CHECKING:
    from caffe_bridge import Conversion


@with_net_options
def convert(
    options: Options,
    net: Net,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.onnx")],
    weights: Weights = None,
) -> None:
    """Write a Caffe model as ONNX."""
    _print_conversion(caffe_bridge.convert(net, weights, output=output, options=options))


def _print_conversion(result: "Conversion") -> None:
    size = sum(path.stat().st_size for path in result.files)
    say(
        f"Wrote {' and '.join(map(str, result.files))}: {counted(result.layers, 'layer')} as "
        f"{counted(result.nodes, 'node')}, {size:,} bytes",
        f"Inputs: {', '.join(map(str, result.inputs)) or 'none'}",
        f"Outputs: {', '.join(map(str, result.outputs))}",
    )
