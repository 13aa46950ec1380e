"""Rows for the layers whose meaning depends on the fork. tests/layers/rows.py explains them."""

from tests.layers.tools import unary
from tests.nets import inputs, layer

ROWS = {
    "batchnorm_rank1": unary("BatchNorm", (5,)),
    "batchnorm_scale_bias": unary("BatchNorm", (2, 3, 4, 5), "batch_norm_param { scale_bias: true eps: 0.1 }"),
    "batchnorm_scale_bias_training": unary(
        "BatchNorm", (2, 3, 5), "phase: TRAIN batch_norm_param { scale_bias: true }"
    ),
    "bn_rank5": unary("BN", (2, 3, 2, 4, 5), "bn_param { frozen: true }"),
    "bn_segnet_learn": unary("BN", (2, 3, 4, 5), "bn_param { bn_mode: LEARN }"),
    "concat_per_fla_fuse": inputs(a=(2, 4, 3, 5), b=(2, 6, 2, 1))
    + layer("Concat", "a b", "y", "concat_param { per_fla_fuse: true }"),
    "hdf5_output": unary("TanH", (2, 3)) + layer("HDF5Output", "x x", "", "hdf5_output_param { file_name: 'a.h5' }"),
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
