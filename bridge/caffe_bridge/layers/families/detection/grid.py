"""The cells of a feature map, from which priors, anchors and YOLO's boxes are measured."""

import numpy as np

from caffe_bridge.core.weights import Array
from caffe_bridge.layers.graph import Graph, Size, Value


def cells(height: int, width: int) -> Array:
    """float32 [H * W, 1, 2]: each cell's column and row. For the reference."""
    rows, columns = np.divmod(np.arange(height * width), width)
    return np.stack([columns, rows], axis=-1)[:, None].astype(np.float32)


def lower_cells(g: Graph, height: Size, width: Size) -> Value:
    """[H * W, 1, 4]: each cell's column, row, column, row. For the lowering."""
    columns = g.reshape(g.arange(width), [1, -1, 1]) * np.array([1.0, 0, 1, 0])
    rows = g.reshape(g.arange(height), [-1, 1, 1]) * np.array([0, 1.0, 0, 1])
    return g.reshape(columns + rows, [-1, 1, 4])
