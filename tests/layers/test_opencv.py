"""OpenCV as a second implementation of layers that have no golden case, and as a user of --standard-ops."""

import cv2
import numpy as np
import onnx
import pytest

from tests.layers.rows import CHECKED_AGAINST_OPENCV, PROPOSAL, ROWS
from tests.nets import Case, assert_close, both_results, inputs, layer, normal


def forward(net, feeds, names):
    for name, value in feeds.items():
        net.setInput(np.asarray(value, np.float32), name)
    return net.forward(names)


def opencv_caffe(here, text, feeds):
    (here / "opencv.prototxt").write_text(text)
    net = cv2.dnn.readNetFromCaffe("opencv.prototxt")
    return forward(net, feeds, net.getUnconnectedOutLayersNames())[0]


def priorbox_clustered(here):
    feeds = {"map": normal(1, 2, 3, 4), "image": normal(1, 3, 48, 64)}
    text = ROWS["priorbox_clustered"]
    return (
        both_results(here, text, feeds),
        "y",
        opencv_caffe(
            here, text.replace("PriorBoxClustered", "PriorBox").replace("variance", "clip: false variance"), feeds
        ),
    )


def proposal(here):
    scores = np.random.default_rng(0).permutation(18 * 20 * 30).reshape(1, 18, 20, 30) / (18 * 20 * 30)
    feeds = {"scores": scores, "offsets": normal(1, 36, 20, 30) / 10, "im_info": np.array([[320, 480, 1]])}
    start = inputs(**{name: each.shape for name, each in feeds.items()})
    theirs = "proposal_param { feat_stride: 16 ratio: [0.5, 1, 2] scale: [8, 16, 32] post_nms_topn: 40 }"
    ours = start + layer(
        "Python", "scores offsets im_info", "y", PROPOSAL.format("{feat_stride: 16, post_nms_topN: 40}")
    )
    return (
        both_results(here, ours, feeds),
        "y",
        opencv_caffe(here, start + layer("Proposal", "scores offsets im_info", "y", theirs), feeds),
    )


def psroi(here):
    rois = [
        [0, 1, 2, 20, 21],
        [1, 3.5, 0, 35, 27],
        [1, 10, 10, 11, 10],
        [0, -8, -3, 50, 40],
        [0, 60, 60, 70, 70],
        [1, 5, 6, 17, 25],
    ]
    feeds = {"x": normal(2, 18, 7, 9), "rois": np.array(rois)}
    return both_results(here, ROWS["psroi"], feeds), "y", opencv_caffe(here, ROWS["psroi"], feeds)


@pytest.mark.parametrize("row", CHECKED_AGAINST_OPENCV)
def test_a_second_implementation_agrees(row, here):
    results, name, wanted = globals()[row](here)
    for result in results:
        assert_close(result[name], wanted)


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
