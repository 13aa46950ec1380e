"""The kernels' argument structs and shared numbers, read from their one definition in kernels/arguments.h."""

import re
import struct
from importlib import resources

_HEADER = resources.files("caffe_bridge_plugins") / "kernels" / "arguments.h"
_SOURCE = re.sub(r"//.*", "", _HEADER.read_text(encoding="utf-8"))
_CODES = {"int": "i", "int64": "q", "float": "f"}
_POINTER_CODE = "Q"

NUMBERS = {name: int(value) for name, value in re.findall(r"\b([A-Z_]+) = (\d+)\b", _SOURCE)}
"""The header's constants and the members of its enums."""


class Arguments:
    """One struct of the header."""

    def __init__(self, name: str) -> None:
        (body,) = re.findall(rf"struct {name} {{(.*?)}};", _SOURCE, re.DOTALL)
        self._codes: dict[str, str] = {}
        for declaration in body.split(";")[:-1]:
            member_type, members = declaration.strip().removeprefix("const ").split(maxsplit=1)
            code = _POINTER_CODE if member_type.endswith("*") else _CODES[member_type]
            self._codes.update((member.strip(), code) for member in members.split(","))
        self._struct = struct.Struct("<" + "".join(self._codes.values()))

    def pack(self, **members: float) -> bytes:
        """The struct's bytes, from a value for each of its members."""
        if members.keys() != self._codes.keys():
            raise TypeError(f"these members are missing or unknown: {sorted(members.keys() ^ self._codes.keys())}")
        return self._struct.pack(*(members[name] for name in self._codes))
