"""Reads a prototxt and its weights into a Net."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from caffe_bridge.caffe import caffemodel, definition, prototxt
from caffe_bridge.caffe.stored import StoredLayer
from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import Shape, is_batch
from caffe_bridge.core.weights import Array
from caffe_bridge.layers.registry import Registry
from caffe_bridge.load import aliasing, custom, ports, preprocess, training, wiring
from caffe_bridge.load.assembly import Assembly, LayerSummary
from caffe_bridge.load.findings import Findings
from caffe_bridge.load.matching import Matcher
from caffe_bridge.load.net import Blob, Net
from caffe_bridge.load.wiring import Cut, Wire, Wired
from caffe_bridge.support import files
from caffe_bridge.support.errors import BridgeError, listed, quoted, suggestion
from caffe_bridge.support.files import PathLike


@dataclass(frozen=True)
class Sources:
    prototxt: Path
    weights: Path | None

    @staticmethod
    def of(first: PathLike, second: PathLike | None) -> "Sources":
        """The two files may come in either order."""
        one, other = Path(first), None if second is None else Path(second)
        if other is not None and _likeness_to_prototxt(other) > _likeness_to_prototxt(one):
            return Sources(other, one)
        return Sources(one, other)

    @property
    def paths(self) -> list[Path]:
        return [self.prototxt, *filter(None, [self.weights])]


def _likeness_to_prototxt(path: Path) -> int:
    by_name = {".prototxt": 1, ".caffemodel": -1, ".h5": -1}.get(path.suffix.lower(), 0)
    try:
        return by_name + (3 if prototxt.is_text(files.head(path)) else -3)
    except BridgeError:
        return by_name


@dataclass(frozen=True)
class Loaded:
    """With obstacles, `net` has only the parts that could be made out."""

    net: Net
    rows: list[LayerSummary]
    findings: Findings
    mean: Array | None


def load(sources: Sources, options: Options, mean: Array | None = None) -> Loaded:
    """A net that is ready to use. `mean` stands in for the file that the options name."""
    loaded = examine(sources, options, mean)
    loaded.findings.settle()
    return loaded


def examine(sources: Sources, options: Options, mean: Array | None = None, needs_weights: bool = True) -> Loaded:
    """Everything that can be found out. Only a prototxt that cannot be parsed raises."""
    findings = Findings(sources.prototxt)
    stored: dict[str, StoredLayer] | None = {}
    try:
        if sources.weights and options.random_weights:
            raise BridgeError(f"{sources.weights}: --random-weights would replace these weights; give one or the other")
        stored = caffemodel.read(sources.weights) if sources.weights else {}
    except BridgeError as error:
        findings.general(str(error))
        stored = None
    try:
        if mean is None and preprocess.is_wanted(options):
            mean = preprocess.read_mean(options)
    except BridgeError as error:
        findings.general(str(error))
    try:
        text = definition.read(sources.prototxt, options.level, options.stages, findings.complain)
    except BridgeError as error:
        raise BridgeError(*error.problems, *findings.obstacles) from error

    if text.quantization:
        findings.warnings.append(
            f"{sources.prototxt}:{text.quantization.line}: {text.quantization.name} asks a fork to compute in "
            "integers; it is passed over, so you get the float model (--precision int8 quantises that anew)"
        )
    layers = wiring.wire(text.layers)
    cut = wiring.cut(layers, options, findings)
    is_random = options.random_weights or stored is None or not (needs_weights or sources.weights)
    matcher = Matcher(text.layers, sources.weights, stored or {}, is_random, findings)
    known = custom.registry_with(options.custom_layers)
    assembly = Assembly(cut, _start_shapes(layers, cut, matcher, known, options), matcher, known, options, findings)
    assembly.run(mean, cut_off=_earlier_shapes(layers, cut, options))
    matcher.report_missing()
    for source in dict.fromkeys(assembly.unshaped.values()):
        tops = listed(top.name for top in source.tops if top in assembly.unshaped)
        cause = (
            "is a data layer, as in a training net, and the prototxt does not give"
            if source.text.is_data_layer
            else "does not give"
        )
        findings.refuse(
            source.text,
            f"it {cause} the shape of {tops}; "
            f"{training.proposal(layers, stored or {}, options, set(assembly.unshaped))}",
        )
    net = _net(text.name, assembly)
    _check_whole(net, cut, text.layers, options, findings)
    return Loaded(net, assembly.rows, findings, mean)


def _start_shapes(
    layers: list[Wired], cut: Cut, matcher: Matcher, known: Registry, options: Options
) -> dict[Wire, Shape]:
    """The shapes of the --from blobs, from the layers before them, whose obstacles do not count."""
    if not cut.starts:
        return {}
    discarded = Findings(matcher.findings.source)
    before = Cut(wiring.ancestors(layers, cut.starts), [], cut.starts, is_whole=False)
    quiet = Matcher([layer.text for layer in layers], matcher.path, matcher.stored, True, discarded)
    fixed_options = replace(options, dynamic=None, input_shapes=_earlier_shapes(layers, cut, options))
    assembly = Assembly(before, {}, quiet, known, fixed_options, discarded)
    assembly.run(None)
    return {start: assembly.blobs[start].shape for start in cut.starts if start in assembly.blobs}


def _earlier_shapes(layers: list[Wired], cut: Cut, options: Options) -> dict[str, Sequence[int | str]]:
    """The --input-shape entries for inputs that lie before the cut."""
    sources = {top.name for layer in wiring.ancestors(layers, cut.starts) if not layer.bottoms for top in layer.tops}
    return {name: shape for name, shape in options.input_shapes.items() if name in sources}


def _net(name: str, assembly: Assembly) -> Net:
    outputs: dict[str, Blob] = {}
    wires = [wire for wire in assembly.cut.outputs if wire in assembly.blobs]
    blobs = [blob for wire in wires for blob in (assembly.blobs[wire], *assembly.added.get(wire, ()))]
    own_names = {blob.name for blob in blobs}
    for blob in blobs:
        public = blob.name
        while public in assembly.inputs or public in outputs or (public != blob.name and public in own_names):
            public += "_out"
        outputs[public] = blob
    ends = [blob.shape for blob in (*assembly.inputs.values(), *outputs.values())]
    is_batched = all(
        shape
        and is_batch(shape[0])
        and not isinstance(shape[0], int)
        and shape[0].name
        and not any(map(is_batch, shape[1:]))
        for shape in ends
    )
    return Net(
        name=name,
        nodes=tuple(assembly.nodes),
        inputs=assembly.inputs,
        outputs=outputs,
        ports=ports.input_ports(assembly.inputs, assembly.nodes, assembly.options),
        output_ports=ports.output_ports(outputs, assembly.nodes),
        has_independent_samples=is_batched and not assembly.mixes_samples,
    )


def _check_whole(
    net: Net, cut: Cut, layers: tuple[definition.LayerText, ...], options: Options, findings: Findings
) -> None:
    names = [layer.header.name for layer in layers]
    for name in options.keep_fp32:
        if name not in names:
            findings.general(
                f"--keep-fp32: the net has no layer {quoted(name)}{suggestion(name, names, '`inspect` lists them')}"
            )
    if findings.obstacles:
        return
    if not cut.outputs:
        findings.general(
            f"{findings.source}: the net has no outputs at test time; name some with --to, or check --stage and --level"
        )
    if options.detections == "batched" and not any(node.layer.row_kind == "detections" for node in net.nodes):
        findings.general("--detections batched needs a net that ends in a detection layer; leave it out")
    findings.warnings += [f"{node.place}: {node.label}: {text}" for node, text in aliasing.accidents(net)]
