"""Rows for the layers whose meaning depends on the fork. tests/layers/rows.py explains them."""

from tests.layers.tools import unary
from tests.nets import layer

ROWS = {
    "batchnorm_rank1": unary("BatchNorm", (5,)),
    "bn_segnet_learn": unary("BN", (2, 3, 4, 5), "bn_param { bn_mode: LEARN }"),
    "l2_bare_normalize": unary("Normalize", (2, 5)),
    "l2_rank1": unary("L2Normalize", (5,)),
    "memory_data": layer(
        "MemoryData", "", "x label", "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 5 }"
    )
    + layer("ReLU", "x", "y"),
    "normalize_l1_two_tops": unary("Normalize", (2, 4, 3), "normalize_param { normalize_type: 'L1' }", "y norm"),
    "normalize_two_tops": unary("Normalize", (2, 4, 3, 2), "", "y norm"),
}

CANNOT_VARY = {"batch": [], "spatial": []}

CHECKED_AGAINST_OPENCV = []
