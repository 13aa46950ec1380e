"""Which layer's top each bottom reads, which blobs are outputs, and what a cut keeps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.core.options import Options
from caffe_bridge.load.findings import Findings
from caffe_bridge.support.errors import quoted, suggestion


class Wire(NamedTuple):
    """One value of a named blob. A version of -1 is a blob that nothing has written."""

    name: str
    version: int


@dataclass(frozen=True, eq=False)
class Wired:
    text: LayerText
    bottoms: tuple[Wire, ...]
    tops: tuple[Wire, ...]
    faults: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.text.header.name

    @property
    def is_in_place(self) -> bool:
        return any(top.name == bottom.name for top, bottom in zip(self.tops, self.bottoms))


@dataclass(frozen=True)
class Cut:
    """The layers to keep. `starts` are blobs inside the whole net that become inputs."""

    layers: list[Wired]
    starts: list[Wire]
    outputs: list[Wire]
    is_whole: bool


def wire(layers: Sequence[LayerText]) -> list[Wired]:
    """Layers run in file order. A layer's faults count only if the cut keeps it."""
    latest: dict[str, Wire] = {}
    readers: dict[Wire, str] = {}
    wired, suggestions_left = [], 20
    for text in layers:
        header, faults = text.header, []
        bottoms = tuple(latest.get(name, Wire(name, -1)) for name in header.bottom)
        for missing in (bottom.name for bottom in bottoms if bottom.version < 0):
            suggestions_left -= 1
            remedy = suggestion(
                missing, latest if suggestions_left > 0 else (), "check the layers' order, phases and stages"
            )
            faults.append(f"no earlier layer has the top {quoted(missing)}{remedy}")
        for index, name in enumerate(header.top):
            earlier = latest.get(name)
            if not name or "\0" in name:
                faults.append("a top's name is empty or holds a zero byte, which ONNX cannot take; rename it")
            elif earlier and header.bottom[index : index + 1] != (name,):
                faults.append(
                    f"the top {quoted(name)} is already an earlier top, and not this layer's bottom; rename it"
                )
            elif earlier in readers and earlier:
                faults.append(
                    f"it overwrites {quoted(name)} in place after layer {quoted(readers[earlier])} has read it, "
                    "which Caffe refuses; give its top a new name"
                )
            latest[name] = Wire(name, earlier.version + 1 if earlier else 0)
        for bottom in bottoms:
            readers.setdefault(bottom, header.name)
        wired.append(Wired(text, bottoms, tuple(latest[name] for name in header.top), tuple(faults)))
    return wired


def last_values(layers: Iterable[Wired]) -> dict[str, Wire]:
    return {top.name: top for layer in layers for top in layer.tops}


def natural_outputs(layers: Sequence[Wired]) -> list[Wire]:
    """Caffe's rule: every blob whose last value no layer reads, in the byte order of their names."""
    read = {bottom for layer in layers for bottom in layer.bottoms}
    return sorted((top for top in last_values(layers).values() if top not in read), key=lambda top: top.name.encode())


def ancestors(layers: Sequence[Wired], wires: Iterable[Wire], starts: Iterable[Wire] = ()) -> list[Wired]:
    """The layers that these blobs need, back to the starts."""
    given = set(starts)
    wanted, needed = set(wires) - given, []
    for layer in reversed(layers):
        if wanted.intersection(layer.tops):
            wanted.update(set(layer.bottoms) - given)
            needed.append(layer)
    return needed[::-1]


def cut(layers: list[Wired], options: Options, findings: Findings) -> Cut:
    if not (options.from_blobs or options.to_blobs):
        return Cut(layers, [], natural_outputs(layers), is_whole=True)
    latest = last_values(layers)

    def resolve(option: str, names: Sequence[str]) -> list[Wire]:
        for name in names:
            if name not in latest:
                tops = next((layer.tops for layer in layers if layer.name == name), ())
                remedy = (
                    f"; that is a layer, whose top is {quoted(tops[0].name)}"
                    if tops
                    else suggestion(name, latest, "`inspect` lists them")
                )
                findings.general(f"{option}: the net has no blob {quoted(name)}{remedy}")
        return [latest[name] for name in names if name in latest]

    starts = resolve("--from", options.from_blobs)
    outputs = resolve("--to", options.to_blobs) if options.to_blobs else _reached(layers, starts)
    kept = ancestors(layers, outputs, starts)
    used = {*outputs, *(bottom for layer in kept for bottom in layer.bottoms)}
    for start in starts:
        if outputs and start not in used:
            findings.general(
                f"--from: no output depends on the blob {quoted(start.name)}; leave it out, or change --to"
            )
    return Cut(kept, [start for start in starts if start in used], outputs, is_whole=False)


def descendants(layers: Iterable[Wired], wires: Iterable[Wire]) -> set[Wire]:
    reached = set(wires)
    for layer in layers:
        if reached.intersection(layer.bottoms):
            reached.update(layer.tops)
    return reached


def _reached(layers: list[Wired], starts: list[Wire]) -> list[Wire]:
    reached = descendants(layers, starts)
    return [output for output in natural_outputs(layers) if output in reached]
