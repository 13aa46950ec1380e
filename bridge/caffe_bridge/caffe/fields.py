"""Parameter blocks declared as annotated classes, and filled from the prototxt's tree.

class ExampleParameter(Fields):
    axis: int = 1                   # optional, with Caffe's default
    kernel_h: UInt | None = None    # optional, where presence matters
    offset: tuple[UInt, ...] = ()   # repeated
    filler: Filler                  # a nested block; all defaults when absent
"""

from __future__ import annotations

import ctypes
import enum
import math
import re
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from google.protobuf import text_format

from caffe_bridge.caffe.prototxt import Field, Message, Word
from caffe_bridge.support.errors import listed, quoted, suggestion

UInt = Annotated[int, "unsigned"]
Complain = Callable[[int, str], None]


class Fields:
    """A block of a prototxt."""

    def __init__(self, **values: object) -> None:
        for name, slot in schema(type(self)).items():
            if not hasattr(self, name) and name not in values:
                values[name] = () if slot.repeated else slot.kind()
        vars(self).update(values)


class Ignored(Fields):
    """A block that cannot change a result at test time, whatever it holds."""


class Slot(NamedTuple):
    kind: Any
    repeated: bool


Block = TypeVar("Block", bound=Fields)


_schemas: dict[type[Fields], dict[str, Slot]] = {}


def schema(block: type[Fields]) -> dict[str, Slot]:
    if block in _schemas:
        return _schemas[block]
    slots = {}
    for name, hint in typing.get_type_hints(block, include_extras=True).items():
        origin = typing.get_origin(hint)
        if origin is not ClassVar and not name.startswith("_"):
            is_wrapped = origin in (tuple, typing.Union, types.UnionType)
            slots[name] = Slot(typing.get_args(hint)[0] if is_wrapped else hint, origin is tuple)
    return _schemas.setdefault(block, slots)


def read(block: type[Block], message: Message, complain: Complain, where: str = "") -> Block:
    """Fill a block, complaining of every field that is unknown, doubled or of the wrong kind."""
    slots = schema(block)
    values: dict[str, Any] = {}
    for field in message:
        slot = slots.get(field.name)
        if slot is None:
            remedy = "it could change the numbers, so remove it only if you know that it does not"
            place = f" in {where}" if where else ""
            complain(field.line, f'unknown field "{field.name}"{place}{suggestion(field.name, slots, remedy)}')
            continue
        try:
            value = _value(slot.kind, field, complain)
        except ValueError as error:
            complain(field.line, f'"{field.name}" {error}')
            continue
        if slot.repeated:
            values.setdefault(field.name, []).append(value)
        elif field.name in values:
            complain(field.line, f'"{field.name}" is given twice, which Caffe refuses; keep one')
        else:
            values[field.name] = value
    return block(**{name: tuple(value) if slots[name].repeated else value for name, value in values.items()})


def _value(kind: Any, field: Field, complain: Complain) -> object:
    value = field.value
    if isinstance(kind, type) and issubclass(kind, Fields):
        if not isinstance(value, Message):
            raise ValueError("is a block; put its fields between { and }")
        return Ignored() if kind is Ignored else read(kind, value, complain, field.name)
    if isinstance(value, Message):
        raise ValueError("takes a value, not a block")
    if kind is str:
        if isinstance(value, Word):
            raise ValueError(f"takes text; write {quoted(value)} with the quotes")
        return value
    if not isinstance(value, Word):
        raise ValueError(f"takes no text in quotes; found {quoted(value[:40])}")
    if isinstance(kind, enum.EnumMeta):
        return _member(kind, value)
    parse, wanted = _SCALARS[kind]
    try:
        return parse(value)
    except ValueError:
        raise ValueError(f"takes {wanted}, not {value[:40]}") from None


def _member(kind: Any, word: str) -> object:
    for name, member in kind.__members__.items():
        if word in (name, str(member.value)):
            return member
    names = list(kind.__members__)
    raise ValueError(f"is one of {listed(names)}, not {word[:40]}{suggestion(word, names)}")


def _integer(word: str, signed: bool = True) -> int:
    if not re.fullmatch(r"[-+]?(0[xX][0-9a-fA-F]+|[0-9]+)", word):
        raise ValueError(word)
    return text_format.ParseInteger(word, is_signed=signed, is_long=signed)


def _float32(word: str) -> float:
    value = ctypes.c_float(text_format.ParseFloat(word)).value
    if math.isnan(value) or "_" in word:
        raise ValueError(word)
    return value


_SCALARS: dict[Any, tuple[Callable[[str], object], str]] = {
    int: (_integer, "a whole number"),
    UInt: (lambda word: _integer(word, signed=False), "a whole number from 0 to 4294967295"),
    float: (_float32, "a number"),
    bool: (text_format.ParseBool, "true or false"),
}
