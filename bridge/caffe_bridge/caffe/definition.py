"""A prototxt as a list of layers: old formats upgraded, phase and stages applied, inputs made into layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from caffe_bridge.caffe import fields, inert, prototxt, upgrade
from caffe_bridge.caffe.blocks import BlobProto, BlobShape, NetState, NetStateRule, ParamSpec, Phase
from caffe_bridge.caffe.fields import Complain, Fields, Ignored
from caffe_bridge.caffe.prototxt import Field, Message, Word
from caffe_bridge.support.errors import BridgeError, quoted

_SOLVER_FIELDS = {"base_lr", "lr_policy", "max_iter", "solver_mode", "snapshot_prefix", "train_net", "test_iter", "net"}


class NetParameter(Fields):
    name: str = ""
    input: tuple[str, ...] = ()
    input_shape: tuple[BlobShape, ...] = ()
    input_dim: tuple[int, ...] = ()
    state: NetState
    layer: tuple[Ignored, ...] = ()
    layers: tuple[Ignored, ...] = ()


class LayerHeader(Fields):
    """The fields that every layer may have."""

    name: str = ""
    type: str = ""
    bottom: tuple[str, ...] = ()
    top: tuple[str, ...] = ()
    phase: Phase = Phase.TEST
    include: tuple[NetStateRule, ...] = ()
    exclude: tuple[NetStateRule, ...] = ()
    param: tuple[ParamSpec, ...] = ()
    blobs: tuple[BlobProto, ...] = ()
    loss_weight: tuple[float, ...] = ()
    propagate_down: tuple[bool, ...] = ()


@dataclass(frozen=True, eq=False)
class LayerText:
    """One layer as it was written. `body` holds what only its own class can read."""

    header: LayerHeader
    body: Message
    line: int

    @property
    def is_data_layer(self) -> bool:
        kind = self.header.type
        return not self.header.bottom and (kind == "Python" or (kind.endswith("Data") and kind != "DummyData"))

    @property
    def label(self) -> str:
        return f"layer {quoted(self.header.name)} ({quoted(self.header.type)[1:-1]})"


@dataclass(frozen=True)
class Definition:
    """`quantization` is the first field that asks a fork to compute in integers, if there is one."""

    name: str
    layers: tuple[LayerText, ...]
    quantization: Field | None = None


def read(path: Path, level: int, stages: Sequence[str], complain: Complain) -> Definition:
    tree = prototxt.read(path)
    if _SOLVER_FIELDS.intersection(field.name for field in tree) and not tree.named("layer"):
        named = tree.text("net") or tree.text("train_net")
        remedy = f"give the net's own prototxt{f', which it calls {quoted(named)}' if named else ''}"
        raise BridgeError(f"{path}: is a solver file, which says how to train a net; {remedy}")
    net = fields.read(NetParameter, Message(field for field in tree if field.name not in inert.NET_FIELDS), complain)
    if net.layer and net.layers:
        raise BridgeError(f'{path}: mixes "layer" with the old "layers", which Caffe refuses; use one of them')
    if not (net.layer or net.layers or net.input):
        raise BridgeError(f"{path}: has no layers; is it a net's prototxt, with its line breaks?")

    blocks = [(f.value, f.line) for f in tree if f.name in ("layer", "layers") and isinstance(f.value, Message)]
    if net.layers:
        blocks = upgrade.upgraded(blocks, complain)
    all_stages = {*stages, *net.state.stage}
    layers = [_layer(block, line, complain) for block, line in blocks]
    kept = [layer for layer in layers if _is_included(layer, level, all_stages, complain)]
    kept = [*_input_layers(net, tree, complain), *kept]
    return Definition(net.name, (*_training_sources(layers, kept), *kept), _quantization(tree, kept))


def _quantization(tree: Message, layers: list[LayerText]) -> Field | None:
    switches = [field for field in tree.named("quantize") if field.value not in ("false", "False", "f", "0")]
    blocks = [field for layer in layers for field in layer.body.named(inert.LAYER_QUANTIZATION)]
    return next(iter([*switches, *blocks]), None)


def _training_sources(layers: list[LayerText], kept: list[LayerText]) -> list[LayerText]:
    """A net written only for training has its data layer in that phase alone. It still says where the input goes."""
    written = {top for layer in kept for top in layer.header.top if top not in layer.header.bottom}
    unwritten = {bottom for layer in kept for bottom in layer.header.bottom} - written
    sources = []
    for layer in layers:
        tops, is_for_training = layer.header.top, any(rule.phase is Phase.TRAIN for rule in layer.header.include)
        if layer.is_data_layer and is_for_training and unwritten.intersection(tops) and written.isdisjoint(tops):
            sources.append(layer)
            written.update(tops)
    return sources


def _layer(block: Message, line: int, complain: Complain) -> LayerText:
    shared = fields.schema(LayerHeader)
    complaints: list[tuple[int, str]] = []
    own = Message(field for field in block if field.name in shared)
    header = fields.read(LayerHeader, own, lambda *complaint: complaints.append(complaint))
    layer = LayerText(header, Message(field for field in block if field.name not in shared), line)
    for place, cause in complaints:
        complain(place, f"{layer.label}: {cause}")
    return layer


def _is_included(layer: LayerText, level: int, stages: set[str], complain: Complain) -> bool:
    include, exclude = layer.header.include, layer.header.exclude
    if include and exclude:
        complain(layer.line, f"{layer.label}: has both include and exclude rules, which Caffe refuses; keep one kind")
    if include:
        return any(rule.is_met(level, stages) for rule in include)
    return not any(rule.is_met(level, stages) for rule in exclude)


def _input_layers(net: NetParameter, tree: Message, complain: Complain) -> list[LayerText]:
    """The top-level `input` fields, as the Input layers that Caffe makes of them."""
    shapes = [shape.dim for shape in net.input_shape]
    shapes += [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
    if len(shapes) == 1 and net.input_shape:
        shapes *= len(net.input)
    if shapes and (len(shapes) != len(net.input) or len(net.input_dim) % 4 or (net.input_shape and net.input_dim)):
        line = (tree.named("input_dim") or tree.named("input_shape"))[0].line
        complain(line, 'each "input" takes one "input_shape" or else four "input_dim"; correct their number')
        shapes = []
    layers = []
    for index, (name, field) in enumerate(zip(net.input, tree.named("input"))):
        body = Message()
        if shapes:
            dims = Message(Field("dim", Word(size), field.line) for size in shapes[index])
            body.append(Field("input_param", Message([Field("shape", dims, field.line)]), field.line))
        layers.append(LayerText(LayerHeader(name="input", type="Input", top=(name,)), body, field.line))
    return layers
