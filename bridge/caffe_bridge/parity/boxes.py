"""Compares a detector's outputs as boxes: rows of equal score may come in any order, and padding is no box."""

import math
from dataclasses import replace

import numpy as np

from caffe_bridge.core.weights import Array
from caffe_bridge.parity import compare
from caffe_bridge.parity.results import BlobResult, Tolerance


def is_box_table(values: Array) -> bool:
    return (values.ndim, values.shape[-1:]) in ((4, (7,)), (3, (6,)), (2, (5,)))


def rows(values: Array) -> Array:
    """[boxes, 7] from any of our layouts: image, label, score and corners. A region has label and score 0."""
    if values.shape[-1] == 6:
        images = np.broadcast_to(np.arange(len(values))[:, None, None], (*values.shape[:2], 1))
        values = np.concatenate([images, values], axis=2)
    table: Array = values.reshape(-1, values.shape[-1]).astype(np.float64)
    if table.shape[1] == 5:
        return np.insert(table.compress(table[:, 0] != -1, axis=0), [1, 1], 0, axis=1)
    return table.compress(table[:, 1] != -1, axis=0)


def _spoken(box: Array) -> str:
    corners = ", ".join(f"{each:.5g}" for each in box[3:])
    return f"image {box[0]:g}, label {box[1]:g}, score {box[2]:.5g}, corners {corners}"


@np.errstate(invalid="ignore")
def matched(blob: str, layer: str, wanted: Array, got: Array, tolerance: Tolerance) -> BlobResult:
    if not is_box_table(got) or got.ndim != wanted.ndim:
        return compare.values(blob, layer, wanted, got, tolerance)
    ours, theirs = rows(wanted), rows(got)
    failed = BlobResult(blob, layer, wanted.shape, False, math.inf, math.inf, 0.0, compare.largest(ours[:, 2:]))
    if len(ours) != len(theirs):
        return replace(failed, detail=f"it has {len(theirs)} boxes, not {len(ours)}")
    unmatched, partners = np.ones(len(theirs), bool), []
    for box in ours:
        peers = np.flatnonzero(unmatched & (theirs[:, :2] == box[:2]).all(axis=1))
        if not peers.size:
            return replace(failed, detail=f"no box matches {_spoken(box)}")
        partners.append(peers[np.nan_to_num(np.abs(theirs[peers] - box)).max(axis=1).argmin()])
        unmatched[partners[-1]] = False
    paired = theirs[np.array(partners, np.int64)]
    parts = [
        compare.values(blob, layer, ours[:, columns], paired[:, columns], tolerance)
        for columns in (slice(2, 3), slice(3, 7))
    ]
    result = replace(
        max(parts, key=lambda part: (not part.passed, part.needed_rtol)), shape=wanted.shape, largest=failed.largest
    )
    if result.passed:
        return replace(result, detail=f"boxes: {len(ours)}")
    worst = int(np.nan_to_num(np.abs(paired - ours), nan=np.inf).max(axis=1).argmax())
    return replace(result, detail=f"the box nearest to {_spoken(ours[worst])} is {_spoken(paired[worst])}")
