"""`inspect`."""

from dataclasses import dataclass

from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import with_names
from caffe_bridge.load import loader
from caffe_bridge.load.assembly import LayerSummary
from caffe_bridge.support.files import PathLike


@dataclass(frozen=True)
class Inspection:
    """`parameters` counts a shared blob once. With obstacles, the rest is as much as could be made out."""

    name: str
    inputs: dict[str, tuple[int | str, ...]]
    outputs: dict[str, tuple[int | str, ...]]
    layers: tuple[LayerSummary, ...]
    parameters: int
    obstacles: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def inspect(net: PathLike, weights: PathLike | None = None, *, options: Options | None = None) -> Inspection:
    """A net's layers, shapes and parameter counts, and every obstacle to converting it."""
    loaded = loader.examine(loader.Sources.of(net, weights), options or Options(), needs_weights=False)
    found, findings = loaded.net, loaded.findings
    distinct = {each.read: each.size for node in found.nodes for each in node.weights}
    return Inspection(
        name=found.name,
        inputs={name: with_names(blob.shape) for name, blob in found.inputs.items()},
        outputs={name: with_names(blob.shape) for name, blob in found.outputs.items()},
        layers=tuple(loaded.rows),
        parameters=sum(distinct.values()),
        obstacles=tuple(findings.obstacles),
        warnings=tuple(dict.fromkeys(findings.warnings)),
        notes=tuple(dict.fromkeys(findings.notes)),
    )
