"""One registry of layer classes, for ours and for the user's."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import TypeVar

from caffe_bridge.errors import BridgeError, Refusal, nearest, quoted
from caffe_bridge.layers.base import Layer, Site

_FAMILIES = (
    "activations arithmetic convolution detection indexing inner_product l2norm layout losses normalization pooling "
    "priors proposal recurrent reduction regions resizing sequences sources yolo"
).split()

_classes: dict[str, tuple[type[Layer], ...]] = {}

LayerClass = TypeVar("LayerClass", bound=type[Layer])


def register(layer: LayerClass, *, override: bool = False) -> LayerClass:
    """Make a layer class known. Taking a name that is already taken is an error unless `override` is set."""
    if not is_ours(layer):
        _load_ours()
    name = "Python" if layer.stands_for else getattr(layer, "type_name", "")
    if not name:
        raise BridgeError(f"{layer.__name__} needs a type_name, or stands_for = (module, layer) for a Python layer")
    layer.type_name = name
    known = _classes.get(name, ())
    rivals = [other for other in known if other.stands_for == layer.stands_for]
    if rivals and not override and not (layer.recognised_by and all(other.recognised_by for other in rivals)):
        raise BridgeError(
            f"the layer type {quoted(name)} is already registered; "
            f"to replace it, call register({layer.__name__}, override=True)"
        )
    _classes[name] = (*known, layer) if is_ours(layer) else (layer, *known)
    return layer


def is_ours(layer: type[Layer]) -> bool:
    return layer.__module__.startswith("caffe_bridge.")


@functools.cache
def _load_ours() -> None:
    for family in _FAMILIES:
        importlib.import_module(f"{__package__}.{family}")


def registered() -> list[type[Layer]]:
    _load_ours()
    return [layer for name in sorted(_classes, key=str.lower) for layer in _classes[name]]


def find(name: str, site: Site) -> type[Layer]:
    _load_ours()
    candidates = _classes.get(name, ())
    for layer in candidates:
        if layer.claims(site):
            return layer
    remedy = "cut it off with --to, or write it as a class for --custom-layers"
    if name == "Python":
        block = site.body.block("python_param")
        code = quoted(f"{block.text('module')}.{block.text('layer')}")
        raise Refusal(f"it runs the code {code}, which is never imported; {remedy}")
    if candidates:
        meanings = "; ".join(f"{layer.fork}'s has {layer.recognised_by}" for layer in candidates)
        raise Refusal(
            f"forks give this type several meanings, and the files show none of them ({meanings}); "
            "give its caffemodel, or add the right fork's fields to the layer"
        )
    match = nearest(name, _classes, cutoff=0.85)
    raise Refusal(f"unknown layer type{f' (the nearest is {quoted(match)})' if match else ''}; {remedy}")


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Classes registered inside the block are forgotten after it."""
    _load_ours()
    before = dict(_classes)
    try:
        yield
    finally:
        _classes.clear()
        _classes.update(before)
