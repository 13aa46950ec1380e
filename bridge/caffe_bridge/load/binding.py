"""Turns a layer's text into an object of its class, reporting every field that the class does not know."""

import contextlib
import functools
from collections.abc import Iterator

from caffe_bridge.caffe import fields
from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.caffe.prototxt import Field, Message
from caffe_bridge.core.options import Options
from caffe_bridge.layers import registry
from caffe_bridge.layers.base import MANY, Layer, Site
from caffe_bridge.load.findings import Findings
from caffe_bridge.support.errors import BridgeError, Refusal, counted

# Only a data layer reads the first and only a loss the second, so elsewhere they change nothing.
_TRAINING_BLOCKS = ("transform_param", "loss_param")


def bind(
    text: LayerText, stored_blobs: int | None, known: registry.Registry, options: Options, findings: Findings
) -> tuple[Layer | None, bool]:
    """The layer, if its type is known and its blobs are of the right number, and whether all its fields were read."""
    header = text.header
    site = Site(header.bottom, len(header.top), text.body, options, header.phase, stored_blobs)
    try:
        kind = known.find(header.type, site)
    except Refusal as refusal:
        findings.refuse(text, str(refusal))
        return None, False

    complaints: list[tuple[int, str]] = []
    own = Message(field for field in text.body if not _is_idle(field, kind, text, findings))
    layer = fields.read(kind, own, lambda line, cause: complaints.append((line, cause)))
    layer._site = site
    for line, cause in complaints:
        findings.refuse(text, cause, line)

    fits = True
    for noun, have, (least, most) in (
        ("bottom", len(header.bottom), kind.bottom_count),
        ("top", site.tops, kind.top_count),
    ):
        if not least <= have <= most:
            wanted = (
                f"at least {counted(least, noun)}"
                if most == MANY
                else counted(most, noun)
                if least == most
                else f"{least} to {counted(most, noun)}"
            )
            findings.refuse(text, f"it takes {wanted}, not {have}; the net may be for another fork")
            fits = False
    return (layer if fits else None), not complaints


def is_users(text: LayerText, known: registry.Registry, options: Options) -> bool:
    """Whether one of the user's own classes takes this layer."""
    site = Site(text.header.bottom, len(text.header.top), text.body, options)
    return any(not registry.is_ours(kind) and kind.claims(site) for kind in known.named(text.header.type))


def _is_idle(field: Field, kind: type[Layer], text: LayerText, findings: Findings) -> bool:
    """Whether this is a block that Caffe would parse and this layer never look at."""
    if field.name in fields.schema(kind) or not isinstance(field.value, Message):
        return False
    if field.name in _TRAINING_BLOCKS:
        return True
    stock = _stock_blocks().get(field.name)
    if stock is None:
        return False
    complaints: list[str] = []
    fields.read(stock, field.value, lambda _, cause: complaints.append(cause))
    if not complaints:
        findings.warn(text, f"it has a {field.name}, which this type of layer does not read, in Caffe or here")
    return not complaints


@functools.cache
def _stock_blocks() -> dict[str, type[fields.Fields]]:
    stock = [kind for kind in registry.ours().classes if kind.fork == Layer.fork]
    return {name: slot.kind for kind in stock for name, slot in fields.schema(kind).items()}


@contextlib.contextmanager
def users_faults_refused(layer: Layer) -> Iterator[None]:
    """An exception in the user's own class is their bad input. In one of ours it is a bug, and stays one."""
    try:
        yield
    except (Refusal, BridgeError, MemoryError):
        raise
    except Exception as error:
        if registry.is_ours(type(layer)):
            raise
        raise Refusal(f"its class {type(layer).__name__} raised {type(error).__name__}: {error}") from error
