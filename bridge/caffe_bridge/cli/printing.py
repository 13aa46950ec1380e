"""Results as text. Whatever a model's names hold, they cannot steer the terminal."""

from __future__ import annotations

import dataclasses
import json
import math
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caffe_bridge.errors import counted
from caffe_bridge.parity.results import Comparison, show_headroom
from caffe_bridge.shapes import show

if TYPE_CHECKING:
    from caffe_bridge import Conversion, EngineRecord, Inspection, Latency, Package, Verification
    from caffe_bridge.weights import Array

# One long name must not widen every row.
_WIDEST_COLUMN = 60


def _inert(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(*lines: str) -> None:
    print("\n".join(map(_inert, lines)))


def aside(kind: str, text: str) -> None:
    sys.stdout.flush()
    print(f"{kind}: {_inert(text)}", file=sys.stderr)


def _table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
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


def inspection(result: Inspection) -> None:
    rows = [
        (
            layer.name,
            layer.type,
            ", ".join(f"{top} {'?' if shape is None else show(shape)}" for top, shape in zip(layer.tops, layer.shapes)),
            "?" if layer.parameters is None else f"{layer.parameters or 0:,}",
        )
        for layer in result.layers
    ]
    say(*_table([("layer", "type", "tops", "parameters"), *rows], right=[3]), "")
    for title, shapes in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        say(f"{title}: {', '.join(f'{name} {show(shape)}' for name, shape in shapes.items()) or '?'}")
    verdict = counted(len(result.obstacles), "obstacle") if result.obstacles else "no obstacle"
    say(f"{counted(len(result.layers), 'layer')}, {counted(result.parameters, 'parameter')}, {verdict} to converting")
    for kind, texts in (("note", result.notes), ("warning", result.warnings)):
        for text in texts:
            aside(kind, text)


def conversion(result: Conversion) -> None:
    size = sum(path.stat().st_size for path in result.files)
    say(
        f"Wrote {' and '.join(map(str, result.files))}: {counted(result.layers, 'layer')} as "
        f"{counted(result.nodes, 'node')}, {size:,} bytes",
        f"Inputs: {', '.join(map(str, result.inputs)) or 'none'}",
        f"Outputs: {', '.join(map(str, result.outputs))}",
    )


def _comparison(comparison: Comparison) -> list[str]:
    has_headroom = any(blob.headroom is not None for blob in comparison.blobs)
    rows = [["blob", "made by", "shape", "largest error", "cosine", *["fp16 headroom"] * has_headroom, ""]]
    for blob in comparison.blobs:
        remark = "DIFFERS" if not blob.passed else blob.detail or (f"{blob.nans} NaN" if blob.nans else "")
        maker = blob.layer.removeprefix("layer ").partition(", folded with")[0]
        rows.append(
            [
                blob.blob,
                maker,
                show(blob.shape),
                f"{blob.max_error:.2e}",
                f"{blob.cosine:.7f}",
                *[show_headroom(blob.headroom)] * has_headroom,
                remark,
            ]
        )
    return [
        f"{comparison.title[0].upper()}{comparison.title[1:]} ({comparison.inputs}):",
        *(f"  {line}" for line in _table(rows)),
        "",
    ]


def verification(result: Verification) -> None:
    for comparison in result.comparisons:
        say(*_comparison(comparison))
    say(f"Tolerance ({result.precision}): {result.tolerance}", *(f"Note: {note}" for note in result.notes))
    if result.keep_fp32:
        names = ",".join(name.replace(",", "\\,") for name in result.keep_fp32)
        say(f"There is no headroom in fp16 on this input. Convert with --keep-fp32 {shlex.quote(names)}")
    if result.passed:
        source = "the given input" if result.seed is None else f"seed {result.seed}"
        say(
            f"The numbers match: {counted(sum(len(each.blobs) for each in result.comparisons), 'comparison')} on "
            f"{source}"
        )
    else:
        say(f"First difference: {result.first_difference}")


def engine(record: EngineRecord, path: Path, is_default_profile: bool) -> None:
    say(f"Wrote {path} and {path.name}.json", f"Runtime: {record.built_with}, for {record.target}")
    for name, bounds in record.profile.items():
        say(
            f"Profile{' (default)' * is_default_profile}: {name} min {show(bounds.min)}, opt {show(bounds.opt)}, max "
            f"{show(bounds.max)}"
        )
    if record.plugins:
        say(
            f"Plugins: {', '.join(record.plugins)} ({counted(record.plugin_layers, 'layer')})",
            "It loads only in Python, after caffe_bridge_plugins.register(): not in trtexec, C++ or DeepStream",
        )
    else:
        say("Plugins: none")


def outputs(values: Mapping[str, Array], path: Path | None) -> None:
    say(f"Wrote {path}")
    for name, value in values.items():
        first = ", ".join(f"{each:.5g}" for each in value.flat[:6])
        say(f"  {name} {show(value.shape)}: {first}{', ...' * (value.size > 6)}")


def latency(result: Latency) -> None:
    say(
        f"{result.runner}: median {result.median_ms:.3f} ms, 99th percentile {result.p99_ms:.3f} ms ({result.runs} "
        "runs after a warm-up)"
    )


def package(result: Package) -> None:
    batching = f"dynamic batching up to {result.max_batch_size}" if result.max_batch_size else "no batching"
    say(f"Wrote version {result.version} of {result.name} in {result.folder}: {result.backend} backend, {batching}")
