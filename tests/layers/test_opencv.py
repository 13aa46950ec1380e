"""OpenCV as a second implementation of layers that have no golden case, and as a user of --standard-ops."""

import cv2
import numpy as np
import onnx
import pytest

from tests.layers.opencv import forward
from tests.nets import Case, assert_close


@pytest.mark.parametrize(
    "name",
    [
        "core/embedding_cosine",
        "core/embedding_squared_distance",
        "core/normalize_per_position_per_channel",
        "dialects/l2norm_4x5x2x3",
        "dialects/norm_4x5x2x3",
        "bvlc/batchnorm_scale_factor",
        "bvlc/pooling_ave_pad_and_overhang",
        "bvlc/pooling_max_ceil",
        "bvlc/pooling_ave_pad",
        "bvlc/mvn_across_mean_only",
        "core/reduction_sum_rank4_axis_1_coeff_neg2p5",
        "bvlc/lrn_across",
        "forks/upsample_nearest_scale2",
        "forks/axpy_se_block",
    ],
)
def test_opencv_runs_standard_ops_with_caffes_numbers(name, cli, here):
    case = Case(name)
    assert cli("convert", *case.files, "--standard-ops", "-o", "model.onnx").status == 0
    model = onnx.load("model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert not model.functions and [opset.domain for opset in model.opset_import] == [""]
    assert all(node.name and node.doc_string.startswith("layer ") for node in model.graph.node)
    path, golden = next(case.pairs())
    for got, wanted in zip(
        forward(cv2.dnn.readNetFromONNX("model.onnx"), np.load(path), list(golden)), golden.values()
    ):
        # OpenCV 4 has no arrays of fewer than two axes.
        assert_close(got.reshape(wanted.shape), wanted)
