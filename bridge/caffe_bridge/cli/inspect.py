"""The arguments of `inspect`, and its result as text."""

from typing import TYPE_CHECKING

import caffe_bridge
from caffe_bridge.cli import printing
from caffe_bridge.cli.printing import aside, say, table
from caffe_bridge.cli.shared_options import Json, Net, Weights, with_net_options
from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import show
from caffe_bridge.support.errors import BridgeError, counted

if TYPE_CHECKING:
    from caffe_bridge import Inspection


@with_net_options
def inspect(options: Options, net: Net, weights: Weights = None, json: Json = False) -> None:
    """List a net's layers and every obstacle to converting it."""
    result = caffe_bridge.inspect(net, weights, options=options)
    (printing.as_json if json else _print_inspection)(result)
    if result.obstacles:
        raise BridgeError(*result.obstacles)


def _print_inspection(result: "Inspection") -> None:
    rows = [
        (
            layer.name,
            layer.type,
            ", ".join(f"{top} {'?' if shape is None else show(shape)}" for top, shape in zip(layer.tops, layer.shapes)),
            "?" if layer.parameters is None else f"{layer.parameters or 0:,}",
        )
        for layer in result.layers
    ]
    say(*table([("layer", "type", "tops", "parameters"), *rows], right=[3]), "")
    for title, shapes in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        say(f"{title}: {', '.join(f'{name} {show(shape)}' for name, shape in shapes.items()) or '?'}")
    verdict = counted(len(result.obstacles), "obstacle") if result.obstacles else "no obstacle"
    say(f"{counted(len(result.layers), 'layer')}, {counted(result.parameters, 'parameter')}, {verdict} to converting")
    for kind, texts in (("note", result.notes), ("warning", result.warnings)):
        for text in texts:
            aside(kind, text)
