"""Which layer's top each bottom reads, which blobs are outputs, and what a cut keeps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.core.options import Options
from caffe_bridge.load.findings import Findings
from caffe_bridge.support.errors import quoted, suggestion


class Wire(NamedTuple):
    """One value of a named blob. Each layer that works in place makes the next version."""

    name: str
    version: int = 0
    is_written: bool = True


@dataclass(frozen=True, eq=False)
class Wired:
    """A layer with its bottoms and tops resolved. `faults` are the reasons for which Caffe would refuse its tops."""

    text: LayerText
    bottoms: tuple[Wire, ...]
    tops: tuple[Wire, ...]
    faults: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.text.header.name

    @property
    def is_silence(self) -> bool:
        return self.text.header.type == "Silence"

    @property
    def is_criterion(self) -> bool:
        """Whether its type is of those that score a prediction against its labels."""
        kind = self.text.header.type
        return "Loss" in kind or "Accuracy" in kind or kind.endswith("Evaluate")

    @property
    def unwritten(self) -> list[str]:
        """The bottoms that no earlier layer has as a top."""
        return [bottom.name for bottom in self.bottoms if not bottom.is_written]


@dataclass(frozen=True)
class Cut:
    """The layers to keep. `starts` are blobs inside the whole net that become inputs.

    `unused` are the tops of those layers that are neither computed from nor given out, so nobody has to feed them.
    """

    layers: list[Wired]
    starts: list[Wire]
    outputs: list[Wire]
    unused: frozenset[Wire] = frozenset()


def wire(layers: Sequence[LayerText]) -> list[Wired]:
    """Resolve every layer's blobs. Layers run in file order, and a layer's faults count only if the cut keeps it."""
    latest: dict[str, Wire] = {}
    first_readers: dict[Wire, str] = {}
    wired = []
    for text in layers:
        bottoms = tuple(latest.get(name, Wire(name, is_written=False)) for name in text.header.bottom)
        tops = []
        faults: list[str] = []
        for position, name in enumerate(text.header.top):
            earlier = latest.get(name)
            is_in_place = position < len(bottoms) and bottoms[position].name == name
            faults += _faults_of_top(name, earlier, is_in_place, first_readers)
            latest[name] = Wire(name, earlier.version + 1 if earlier else 0)
            tops.append(latest[name])
        for bottom in bottoms:
            first_readers.setdefault(bottom, text.header.name)
        wired.append(Wired(text, bottoms, tuple(tops), tuple(faults)))
    return wired


def _faults_of_top(
    name: str, earlier: Wire | None, is_in_place: bool, first_readers: Mapping[Wire, str]
) -> Iterator[str]:
    if "\0" in name:
        yield "a top's name holds a zero byte, which ONNX cannot take; rename it"
    elif earlier and not is_in_place:
        yield f"the top {quoted(name)} is already an earlier top, and not this layer's bottom; rename it"
    elif earlier and earlier in first_readers:
        yield (
            f"it overwrites {quoted(name)} in place after layer {quoted(first_readers[earlier])} has read it, "
            "which Caffe refuses; give its top a new name"
        )


def last_values(layers: Iterable[Wired]) -> dict[str, Wire]:
    """Each blob's last version, by name."""
    return {top.name: top for layer in layers for top in layer.tops}


def bottoms_of(layers: Iterable[Wired]) -> set[Wire]:
    """Every value that one of these layers reads."""
    return {bottom for layer in layers for bottom in layer.bottoms}


def natural_outputs(layers: Sequence[Wired]) -> list[Wire]:
    """Caffe's rule: every blob whose last value no layer reads, in the byte order of their names."""
    read = bottoms_of(layers)
    return sorted((top for top in last_values(layers).values() if top not in read), key=lambda top: top.name.encode())


def ancestors(layers: Sequence[Wired], wires: Iterable[Wire], starts: Iterable[Wire] = ()) -> list[Wired]:
    """The layers that these blobs need, back to the starts."""
    fed = set(starts)
    wanted = set(wires) - fed
    needed = []
    for layer in reversed(layers):
        if wanted.intersection(layer.tops):
            wanted.update(set(layer.bottoms) - fed)
            needed.append(layer)
    return needed[::-1]


def descendants(layers: Iterable[Wired], wires: Iterable[Wire]) -> set[Wire]:
    """These blobs, and all that are computed from them."""
    reached = set(wires)
    for layer in layers:
        if reached.intersection(layer.bottoms):
            reached.update(layer.tops)
    return reached


def part(layers: Sequence[Wired], outputs: list[Wire], starts: Sequence[Wire] = ()) -> Cut:
    """The part of a net that computes `outputs` from `starts` and from the net's own inputs."""
    kept = ancestors(layers, outputs, starts)
    used = {*outputs, *bottoms_of(kept)}
    unused = frozenset(top for layer in kept for top in layer.tops if top not in used)
    return Cut(kept, [start for start in starts if start in used], outputs, unused)


def cut(layers: list[Wired], options: Options, findings: Findings) -> Cut:
    """The part of a net that --from and --to choose, or the whole of it. A name that is wrong goes into `findings`."""
    if not (options.from_blobs or options.to_blobs):
        return _whole(layers, options)
    starts = _resolved("--from", options.from_blobs, layers, findings)
    if options.to_blobs:
        outputs = _resolved("--to", options.to_blobs, layers, findings)
    else:
        reached = descendants(layers, starts)
        outputs = [output for output in natural_outputs(layers) if output in reached]
    chosen = part(layers, outputs, starts)
    for start in starts:
        if outputs and start not in chosen.starts:
            findings.general(
                f"--from: no output depends on the blob {quoted(start.name)}; leave it out, or change --to"
            )
    return chosen


def _whole(layers: list[Wired], options: Options) -> Cut:
    """Deploy files keep a data layer's label only because Caffe demands that top, so it is left out if it is idle."""
    read = bottoms_of(layer for layer in layers if not layer.is_silence)
    labels = (top for layer in layers if _gives_samples(layer, options) for top in layer.tops[1:])
    unused = frozenset(top for top in labels if top not in read and top.name not in options.input_shapes)
    outputs = [output for output in natural_outputs(layers) if output not in unused]
    kept = [_without(layer, unused) if layer.is_silence else layer for layer in layers]
    return Cut(kept, [], outputs, unused)


def _gives_samples(layer: Wired, options: Options) -> bool:
    is_fed = any(top.name in options.input_shapes for top in layer.tops)
    return layer.text.is_data_layer or (layer.text.header.type == "DummyData" and is_fed)


def _without(silence: Wired, unused: frozenset[Wire]) -> Wired:
    return replace(silence, bottoms=tuple(bottom for bottom in silence.bottoms if bottom not in unused))


def _resolved(option: str, names: Sequence[str], layers: list[Wired], findings: Findings) -> list[Wire]:
    latest = last_values(layers)
    for name in names:
        if name in latest:
            continue
        if tops := next((layer.tops for layer in layers if layer.name == name), ()):
            remedy = f"; that is a layer, whose top is {quoted(tops[0].name)}"
        else:
            remedy = suggestion(name, latest, "`inspect` lists them")
        findings.general(f"{option}: the net has no blob {quoted(name)}{remedy}")
    return [latest[name] for name in names if name in latest]
