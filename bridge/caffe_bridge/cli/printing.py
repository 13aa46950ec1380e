"""Results as text. Whatever a model's names hold, they cannot steer the terminal."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections.abc import Collection, Sequence
from typing import Any

# One long name must not widen every row.
_WIDEST_COLUMN = 60


def _inert(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(*lines: str) -> None:
    print("\n".join(map(_inert, lines)))


def aside(kind: str, text: str) -> None:
    sys.stdout.flush()
    print(f"{kind}: {_inert(text)}", file=sys.stderr)


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    cells = [[_inert(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells)]
    return [
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in cells
    ]


def _jsonable(value: Any) -> Any:
    """JSON has no infinity and no NaN; they become null."""
    if isinstance(value, dict):
        return {key: _jsonable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(result: Any, **extra: object) -> None:
    print(json.dumps(_jsonable(extra | dataclasses.asdict(result)), indent=2))
