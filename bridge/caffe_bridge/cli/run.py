"""The arguments of `run`, and its result as text."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import caffe_bridge
from caffe_bridge.cli import parsing, printing
from caffe_bridge.cli.printing import say
from caffe_bridge.cli.shared_options import Device, Input, Weights, with_net_options
from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import show
from caffe_bridge.support.errors import BridgeError

if TYPE_CHECKING:
    from caffe_bridge import Latency
    from caffe_bridge.core.weights import Array


@with_net_options
def run(
    options: Options,
    model: Annotated[Path, Argument(metavar="MODEL", help="A prototxt, an ONNX file or an engine.", readable=False)],
    weights: Weights = None,
    inputs: Input = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUTPUTS.npz")] = None,
    time: Annotated[bool, Option("--time", help="Measure the latency; the input may then be left out.")] = False,
    json: Annotated[bool, Option("--json", help="Print the latency as JSON.")] = False,
    device: Device = 0,
) -> None:
    """Run a model on an input, or time it."""
    given = parsing.inputs(inputs)
    if time == (output is not None) or (json and not time):
        raise BridgeError("give either -o OUTPUTS.npz, or --time (which --json goes with)")
    if time:
        (printing.as_json if json else _print_latency)(
            caffe_bridge.measure_latency(model, weights, inputs=given, options=options, device=device)
        )
    elif given is None:
        raise BridgeError("give the model something to run on with --input FILE")
    else:
        _print_outputs(
            caffe_bridge.run(model, weights, inputs=given, output=output, options=options, device=device), output
        )


def _print_outputs(values: "Mapping[str, Array]", path: Path | None) -> None:
    say(f"Wrote {path}")
    for name, value in values.items():
        first = ", ".join(f"{each:.5g}" for each in value.flat[:6])
        say(f"  {name} {show(value.shape)}: {first}{', ...' * (value.size > 6)}")


def _print_latency(result: "Latency") -> None:
    say(
        f"{result.runner}: median {result.median_ms:.3f} ms, 99th percentile {result.p99_ms:.3f} ms ({result.runs} "
        "runs after a warm-up)"
    )
