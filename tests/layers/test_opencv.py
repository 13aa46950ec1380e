"""OpenCV as a second implementation of layers that have no golden case, and as a user of --standard-ops."""

import cv2
import numpy as np
import onnx
import pytest

import caffe_bridge
from tests.layers.family_rows import CHECKED_AGAINST_OPENCV, ROWS
from tests.layers.opencv import forward, opencv_caffe
from tests.layers.tools import assert_gives, unary
from tests.nets import Case, assert_close, both_results, normal


@pytest.mark.parametrize("row", CHECKED_AGAINST_OPENCV)
def test_a_second_implementation_agrees(row, here):
    (here / "net.prototxt").write_text(ROWS[row])
    feeds = {name: 3 * normal(*shape) for name, shape in caffe_bridge.inspect("net.prototxt").inputs.items()}
    wanted = opencv_caffe(here, ROWS[row], feeds)
    for result in both_results(here, ROWS[row], feeds):
        assert_close(result["y"], wanted)


def test_interp_to_a_second_bottom_is_opencvs_interp_to_that_size(here):
    x = normal(2, 3, 4, 5)
    wanted = opencv_caffe(here, unary("Interp", x.shape, "interp_param { height: 7 width: 9 }"), {"x": x})
    assert_gives(here, ROWS["interp_two_bottoms"], {"x": x, "model": normal(2, 1, 7, 9)}, {"y": wanted})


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
