"""Resizing as pycaffe does it through scikit-image 0.15 and SciPy, so that neither is needed."""

from collections.abc import Sequence

import numpy as np

from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.support.errors import BridgeError

# Where scikit-image cuts its Gaussian off, in standard deviations.
_REACH = 4


def resize_image(im: Array, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """A [height, width, channels] image at a new height and width, as float32. Order 1 is bilinear, and 0 nearest."""
    if interp_order not in (0, 1):
        raise BridgeError(f"resize_image has the orders 0 and 1, not {interp_order}; use scikit-image for others")
    if im.ndim != 3:
        raise BridgeError(f"resize_image takes [height, width, channels], not {show(im.shape)}; add the missing axis")
    matrix = _smoothed_matrix if im.shape[-1] in (1, 3) else _corner_matrix
    rows, columns = (matrix(old, int(new), interp_order) for old, new in zip(im.shape[:2], new_dims))
    return np.asarray(columns @ np.tensordot(rows, im, axes=1), np.float32)


def _smoothed_matrix(old: int, new: int, order: int) -> Array:
    """[new, old]. Pixels' centres are matched, a shrinking axis is blurred first, and the edges are mirrored."""
    factor = old / new
    matrix = _interpolation((np.arange(new) + 0.5) * factor - 0.5, old, order)
    sigma = (factor - 1) / 2
    if sigma <= 0:
        return matrix
    radius = int(_REACH * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2)
    rows, columns = np.nonzero(matrix)
    blurred = np.zeros_like(matrix)
    places = rows[:, None], _mirrored(columns[:, None] + offsets, old)
    np.add.at(blurred, places, matrix[rows, columns, None] * bell / bell.sum())
    return blurred


def _corner_matrix(old: int, new: int, order: int) -> Array:
    """[new, old]. The first and last pixels are matched."""
    return _interpolation(np.linspace(0, old - 1, new), old, order)


def _interpolation(positions: Array, size: int, order: int) -> Array:
    if order == 0:
        positions = np.floor(positions + 0.5)
    below = np.floor(positions).astype(np.int64)
    rows = np.arange(len(positions))
    matrix = np.zeros((len(positions), size))
    matrix[rows, _mirrored(below, size)] += 1 - (positions - below)
    matrix[rows, _mirrored(below + 1, size)] += positions - below
    return matrix


def _mirrored(indices: Array, size: int) -> Array:
    period = max(2 * (size - 1), 1)
    return np.asarray(np.minimum(indices % period, -indices % period))
