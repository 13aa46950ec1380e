"""OpenCV as a second implementation of the detection layers that have no golden case."""

import numpy as np
import pytest

from tests.layers.detection.rows import CHECKED_AGAINST_OPENCV, PROPOSAL, ROWS
from tests.layers.opencv import opencv_caffe
from tests.nets import assert_close, both_results, inputs, layer, normal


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
