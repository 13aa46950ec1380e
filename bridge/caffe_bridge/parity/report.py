"""The parity report: one self-contained page that a person can sign off."""

import base64
import datetime
import io
import math
from collections.abc import Mapping, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs import pictures
from caffe_bridge.inputs.feeds import Feed
from caffe_bridge.load.net import Net
from caffe_bridge.parity import boxes
from caffe_bridge.parity.results import BlobResult, Comparison, Verification, show_headroom
from caffe_bridge.support import files

_PLOT = {"width": 920, "height": 260, "left": 56, "right": 900, "top": 14, "bottom": 222}
_LEAST_ERROR = 1e-9
_MOST_BOXES, _SURE_SCORE, _LONGEST_SIDE = 30, 0.25, 900


class Point(NamedTuple):
    x: float
    y: float
    blob: BlobResult


def write(
    path: Path,
    result: Verification,
    sources: Sequence[Path],
    file: OnnxFile,
    net: Net | None,
    given: Feed,
    outputs: Mapping[str, Array],
) -> None:
    template = (resources.files("caffe_bridge.parity") / "report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(shape=show, headroom=show_headroom)
    plotted = next((each for each in result.comparisons if not each.passed), result.comparisons[0])
    hashed = {each: each.name for each in (*sources, *file.data_files)}
    hashed.setdefault(file.path, f"{file.path.name} (converted for this check)")
    page = environment.from_string(template).render(
        result=result,
        model=(net.name if net else "") or sources[0].name,
        first=next((blob for blob in plotted.blobs if not blob.passed), None),
        plot=_plot(plotted, result.tolerance.rtol),
        picture=_picture(file, net, given, outputs),
        files=[(name, each.stat().st_size, files.sha256(each)) for each, name in hashed.items()],
        versions={name: metadata.version(name) for name in ("caffe-bridge", "numpy", "onnx", "onnxruntime")},
        date=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
    )
    with files.replacing(path) as target:
        target.write(page.encode("utf-8", "backslashreplace"))


def _plot(comparison: Comparison, rtol: float) -> dict[str, Any]:
    """Each blob's error on a logarithmic scale, in the order of the layers."""
    lowest = round(math.log10(_LEAST_ERROR))

    def height(error: float) -> float:
        share = math.log10(min(max(error, _LEAST_ERROR), 1)) / lowest
        return round(_PLOT["top"] + share * (_PLOT["bottom"] - _PLOT["top"]), 1)

    spacing = (_PLOT["right"] - _PLOT["left"]) / max(len(comparison.blobs), 1)
    points = [
        Point(round(_PLOT["left"] + (index + 0.5) * spacing, 1), height(blob.needed_rtol), blob)
        for index, blob in enumerate(comparison.blobs)
    ]
    ticks = [(f"1e{power}" if power else "1", height(10.0**power)) for power in range(lowest, 1)]
    return {**_PLOT, "comparison": comparison, "points": points, "ticks": ticks, "limit": height(rtol)}


def _picture(file: OnnxFile, net: Net | None, given: Feed, outputs: Mapping[str, Array]) -> dict[str, Any] | None:
    """The first picture given, with a detector's best boxes as shares of its size."""
    if not given.pictures:
        return None
    name, path = next(iter(given.pictures.items()))
    picture, _ = pictures.open_upright(path)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    kinds = {node.tops[0]: node.layer.row_kind for node in net.nodes if node.layer.row_kind} if net else {}
    tables = [np.zeros((0, 7))]
    for output, blob in net.outputs.items() if net else ():
        if blob in kinds:
            tables.append(boxes.rows(outputs[output]))
        if kinds.get(blob) == "regions":
            port = next(port for port in file.inputs if port.name == name)
            tables[-1][:, 3:] /= [given.values[name].shape[axis] for axis in port.spatial_axes[::-1]] * 2
    found = np.concatenate(tables)
    found = found[(found[:, 0] == 0) & np.isfinite(found).all(axis=1)]
    best = found[np.argsort(-found[:, 2], kind="stable")]
    shown = (best[best[:, 2] >= _SURE_SCORE] if len(best) and best[0, 2] >= _SURE_SCORE else best)[:_MOST_BOXES]
    shown[:, 3:] = shown[:, 3:].clip(0, 1) * 100
    return {
        "name": path.name,
        "png": base64.b64encode(encoded.getvalue()).decode(),
        "boxes": shown.tolist(),
        "found": len(found),
        "is_detector": len(tables) > 1,
    }
