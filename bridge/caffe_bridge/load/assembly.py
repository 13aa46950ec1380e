"""Walks the kept layers in order, giving each its class, shapes and weights, and going on past every obstacle."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import Shape, count, example, examples, is_batch, show, with_names
from caffe_bridge.core.weights import Array
from caffe_bridge.layers.base import Layer, Lineage
from caffe_bridge.layers.families.sources import InputSource
from caffe_bridge.layers.registry import Registry
from caffe_bridge.load import binding, magnitudes, preprocess, training
from caffe_bridge.load.findings import Findings
from caffe_bridge.load.inputs import InputShapes
from caffe_bridge.load.matching import Matcher
from caffe_bridge.load.net import Blob, Node
from caffe_bridge.load.wiring import Cut, Wire, Wired
from caffe_bridge.support import limits
from caffe_bridge.support.errors import Refusal, counted, quoted, require


@dataclass(frozen=True)
class LayerSummary:
    """A row of `inspect`. A shape or a count that an obstacle hides is None; a size that varies is a string."""

    name: str
    type: str
    line: int
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    shapes: tuple[tuple[int | str, ...] | None, ...]
    parameters: int | None


def check_size(shape: Shape, what: str) -> None:
    require(len(shape) <= limits.RANK, f"{what} has {len(shape)} axes, past the limit of {limits.RANK}")
    require(
        all(size > 0 for size in examples(shape)),
        f"{what} is {show(shape)}; every size must be above 0 (see --input-shape)",
    )
    require(
        example(count(shape)) <= limits.TENSOR_VALUES,
        f"{what} is {show(shape)}, past the limit of {limits.TENSOR_VALUES:,} values",
    )


class Assembly:
    def __init__(
        self,
        cut: Cut,
        start_shapes: dict[Wire, Shape],
        matcher: Matcher,
        registry: Registry,
        options: Options,
        findings: Findings,
    ) -> None:
        self.cut = cut
        self.start_shapes = start_shapes
        self.matcher = matcher
        self.registry = registry
        self.options = options
        self.findings = findings
        self.blobs: dict[Wire, Blob] = {}
        self.inputs: dict[str, Blob] = {}
        self.added: dict[Wire, list[Blob]] = {}
        self.nodes: list[Node] = []
        self.rows: list[LayerSummary] = []
        self.unshaped: dict[Wire, Wired] = {}
        self.mixes_samples = False
        self._spreads: dict[Blob, magnitudes.Spread] = {}
        self._lineages: dict[Blob, Lineage] = {}
        self._read = {*cut.outputs, *(bottom for layer in cut.layers for bottom in layer.bottoms)}

    def run(self, mean: Array | None, cut_off: Collection[str] = ()) -> None:
        """`mean` is None where there is no preprocessing. `cut_off` names inputs that lie before the cut."""
        sources = {layer: self._declared(layer) for layer in self.cut.layers if self._is_input(layer)}
        declared = {
            top: shapes.get(top)
            for layer, shapes in sources.items()
            for top in layer.tops
            if self.cut.is_whole or top in self._read
        }
        declared.update({start: self.start_shapes.get(start) for start in self.cut.starts})
        shapes = InputShapes(self.options, [wire.name for wire in declared], cut_off, self.findings)
        for wire, shape in declared.items():
            self._add_input(
                wire, shapes.shape(wire.name, shape), next((each for each in sources if wire in each.tops), None)
            )
        if mean is not None:
            self._add_preprocessing([wire for wire in declared if wire in self.blobs], mean)
        for layer in self.cut.layers:
            for fault in layer.faults:
                self.findings.refuse(layer.text, fault)
            parameters = 0 if layer in sources else self._add_layer(layer)
            header = layer.text.header
            top_shapes = tuple(with_names(self.blobs[top].shape) if top in self.blobs else None for top in layer.tops)
            self.rows.append(
                LayerSummary(
                    header.name, header.type, layer.text.line, header.bottom, header.top, top_shapes, parameters
                )
            )

    def _is_input(self, layer: Wired) -> bool:
        is_named = any(top.name in self.options.input_shapes for top in layer.tops)
        return not layer.bottoms and (
            is_named
            or layer.text.header.type == "Input"
            or (layer.text.is_data_layer and not binding.is_users(layer.text, self.registry, self.options))
        )

    def _declared(self, wired: Wired) -> dict[Wire, Shape]:
        if (note := training.transform_note(wired.text)) and not preprocess.is_wanted(self.options):
            self.findings.warn(wired.text, note)
        if wired.text.header.type not in ("Input", "MemoryData"):
            return {}
        layer, _ = binding.bind(wired.text, None, self.registry, self.options, self.findings)
        try:
            return dict(zip(wired.tops, layer.shapes())) if isinstance(layer, InputSource) else {}
        except Refusal as refusal:
            self.findings.refuse(wired.text, str(refusal))
            return {}

    def _add_input(self, wire: Wire, shape: Shape | None, source: Wired | None) -> None:
        if shape is None:
            if source:
                self.unshaped[wire] = source
            else:
                self.findings.general(
                    f"--from: the layers before {quoted(wire.name)} do not give its shape; "
                    f"add --input-shape {wire.name}:<sizes>"
                )
            return
        try:
            check_size(shape, f"the input {quoted(wire.name)}")
        except Refusal as refusal:
            self.findings.complain(source.text.line if source else 1, str(refusal))
            return
        if wire.name in self.inputs:
            self.findings.general(
                f"--from: the net would need two values of {quoted(wire.name)} as inputs; cut elsewhere"
            )
        self.blobs[wire] = self.inputs[wire.name] = Blob(*wire, shape)

    def _add_preprocessing(self, wires: list[Wire], mean: Array) -> None:
        pictures = [wire for wire in wires if preprocess.is_picture(self.blobs[wire].shape)] or wires[: len(wires) == 1]
        if wires and not pictures:
            self.findings.general(
                "preprocessing needs an input that is a picture, and this net has none; leave out those options"
            )
        for wire in pictures:
            inner, label = self.blobs[wire], f"the preprocessing of {quoted(wire.name)}"
            try:
                layer = preprocess.Preprocess(self.options, mean, inner.shape)
            except Refusal as refusal:
                self.findings.general(f"{label}: {refusal}")
                continue
            fed = Blob(wire.name, 0, layer.fed_shape, self.options.input_type, is_raw_input=True)
            self.inputs[wire.name] = fed
            self.nodes.append(Node(f"{wire.name}/preprocess", label, "", layer, (fed,), (inner,)))
            self._spreads[inner] = magnitudes.after(layer, [], [])
            if len(wires) > 1:
                self.findings.notes.append(f"preprocessing applies to the input {quoted(wire.name)}")

    def _add_layer(self, wired: Wired) -> int | None:
        """The layer's number of parameters, if that can be known."""
        text = wired.text
        layer, is_clean = binding.bind(text, self.matcher.own(text), self.registry, self.options, self.findings)
        if not all(bottom in self.blobs for bottom in wired.bottoms):
            return None
        bottoms = tuple(self.blobs[bottom] for bottom in wired.bottoms)
        if layer is None:
            # Working in place, it keeps the shape, so the layers after it can still be checked.
            self._add_tops(
                [top for top, bottom in zip(wired.tops, bottoms) if top.name == bottom.name], [b.shape for b in bottoms]
            )
            return None
        try:
            with binding.users_faults_refused(layer):
                return self._add_node(wired, layer, bottoms)
        except Refusal as refusal:
            if is_clean:
                self.findings.refuse(text, str(refusal))
            return None

    def _add_tops(self, wires: list[Wire], shapes: list[Shape]) -> list[Blob]:
        tops = [Blob(*wire, shape) for wire, shape in zip(wires, shapes)]
        # A top at which the net is cut is fed from outside instead.
        self.blobs.update({wire: top for wire, top in zip(wires, tops) if wire not in self.cut.starts})
        return tops

    def _add_node(self, wired: Wired, layer: Layer, bottoms: tuple[Blob, ...]) -> int:
        sources = tuple(self._lineages.setdefault(bottom, Lineage()) for bottom in bottoms)
        layer._site = replace(layer.site, sources=sources)
        text, inputs, added = wired.text, [bottom.shape for bottom in bottoms], layer.added_tops()
        shapes = [tuple(shape) for shape in layer.shapes(*inputs)]
        require(
            len(shapes) == len(wired.tops) + len(added),
            f"its shape rule gives {counted(len(shapes), 'shape')} for {counted(len(wired.tops), 'top')}",
        )
        for shape in shapes:
            check_size(shape, "its top")
        tops = self._add_tops(list(wired.tops), shapes)
        self._lineages.update(dict.fromkeys(tops, Lineage(layer, sources[0] if sources else None)))
        if added:
            require(
                all(wired.tops[0] not in other.bottoms for other in self.cut.layers),
                "another layer reads its rows, so they cannot be batched; cut the net here with --to",
            )
            tops += [
                Blob(tops[0].name + ending, 0, shape, dtype)
                for (ending, dtype), shape in zip(added.items(), shapes[len(tops) :])
            ]
            self.added[wired.tops[0]] = tops[len(wired.tops) :]

        if any(
            is_batch(shape[axis])
            for shape in inputs
            if any(map(is_batch, shape))
            for axis in _mixed(layer, shape, inputs[0])
        ):
            self.mixes_samples = True
            layer.warn(
                "it works across the axis of the varying batch, so each sample's result depends on the others; "
                "to keep them apart, use an axis after it"
            )
        for warning in layer.site.warnings:
            self.findings.warn(text, warning)
        for note in layer.site.notes:
            self.findings.note(text, note)

        specs = layer.weights(*inputs)
        for spec in specs:
            check_size(spec.shape, "a blob of its weights")
        spreads = [self._spreads.get(bottom, magnitudes.UNIT) for bottom in bottoms] or [magnitudes.UNIT]
        if self.options.random_weights:
            self._spreads.update(dict.fromkeys(tops, magnitudes.after(layer, specs, spreads)))
        weights = self.matcher.weights(text, specs, magnitudes.TARGET / spreads[0].size)
        self.nodes.append(
            Node(wired.name, text.label, f"{self.findings.source}:{text.line}", layer, bottoms, tuple(tops), weights)
        )
        return sum(each.size for each in weights)


def _mixed(layer: Layer, shape: Shape, first: Shape) -> list[int]:
    """`mixed_axes` speaks of the first bottom; it holds for another only as far as that has those axes."""
    return [axis for axis in layer.mixed_axes(first) if axis < len(shape)]
