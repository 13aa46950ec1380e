"""OpenCV as a second implementation of the detection layers that have no golden case."""

import cv2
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


def priors_as_written(here, row):
    feeds = {"map": normal(1, 2, 3, 4), "image": normal(1, 3, 48, 64)}
    return both_results(here, ROWS[row], feeds), "y", opencv_caffe(here, ROWS[row], feeds)


def priorbox_offsets(here):
    return priors_as_written(here, "priorbox_offsets")


def priorbox_widths(here):
    return priors_as_written(here, "priorbox_widths")


def proposal_cpp(here):
    """OpenCV reads one scale from im_info and applies no min_size."""
    scores = np.random.default_rng(0).permutation(8 * 5 * 6).reshape(1, 8, 5, 6) / (8 * 5 * 6)
    feeds = {"scores": scores, "offsets": normal(1, 16, 5, 6) / 3, "im_info": np.array([[40, 48, 1, 1]])}
    text = ROWS["proposal_cpp"].replace("min_size: 12", "min_size: 0").replace('top: "best"', "")
    return both_results(here, text, feeds), "rois", opencv_caffe(here, text, feeds)


def detections_clipped_and_counted(here):
    low = np.random.default_rng(0).random((12, 2)) * 0.7
    boxes = np.stack([np.hstack([low, low + 0.4]), np.full((12, 4), 0.2)])
    scores = np.random.default_rng(1).random((2, 36, 1, 1))
    feeds = {"loc": normal(2, 48, 1, 1), "conf": scores, "priors": boxes.reshape(1, 2, 48)}
    text = ROWS["detections_clipped_and_counted"].replace(
        "clip: true", "clip: true keep_top_k: 6 share_location: true background_label_id: 0"
    )
    wanted = opencv_caffe(here, text.replace('top: "count"', ""), feeds)
    assert (wanted[..., 5:] == 1).any()
    # OpenCV does not keep Caffe's order of labels.
    in_order = sorted(wanted[0, 0].tolist(), key=lambda row: (row[0], row[1], -row[2]))
    return both_results(here, text, feeds), "y", [[in_order]]


def darknet_region(here, x, anchors):
    """OpenCV has this layer for Darknet's files: [N, H * W * boxes, centre, size, objectness and classes' scores]."""
    _, channels, height, width = x.shape
    # It always suppresses, which boxes a thousand times smaller escape.
    anchors = ",".join(str(size / 1000) for size in anchors)
    (here / "region.cfg").write_text(
        f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\n"
        f"[region]\nanchors={anchors}\nclasses=3\nnum=2\ncoords=4\nsoftmax=1\nthresh=0\n"
    )
    net = cv2.dnn.readNetFromDarknet("region.cfg")
    net.setInput(x)
    return net.forward() * [1, 1, 1000, 1000, 1, 1, 1, 1]


def region(here):
    x = normal(2, 16, 3, 4)
    decoded = darknet_region(here, x, [1, 1, 1, 1]).reshape(2, 3, 4, 2, 8)
    cell = np.stack(np.meshgrid(range(4), range(3)), axis=-1)[:, :, None]
    centre, size, objectness, scores = np.split(decoded, [2, 4, 5], axis=-1)
    undone = np.concatenate([centre * (4, 3) - cell, np.log(size * (4, 3)), objectness, scores / objectness], axis=-1)
    return both_results(here, ROWS["region"], {"x": x}), "y", undone.reshape(2, 3, 4, 16).transpose(0, 3, 1, 2)


def yolov2(here):
    feeds = {"a": normal(2, 16, 3, 3), "b": normal(2, 16, 6, 6, seed=1)}
    decoded = np.concatenate([darknet_region(here, x, [1.1, 1.9, 3.4, 2.2]) for x in feeds.values()], axis=1)
    rows = []
    for image, boxes in enumerate(decoded):
        starts, sizes = boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, 2:4]
        scores = boxes[:, 5:].max(axis=1)
        for box in cv2.dnn.NMSBoxes(np.hstack([starts, sizes]).tolist(), scores.tolist(), 0.3, 0.2):
            rows.append([image, boxes[box, 5:].argmax() + 1, scores[box], *starts[box], *(starts + sizes)[box]])
    return both_results(here, ROWS["yolov2"], feeds), "y", [[rows + [[-1] * 7] * (180 - len(rows))]]


@pytest.mark.parametrize("row", CHECKED_AGAINST_OPENCV)
def test_a_second_implementation_agrees(row, here):
    results, name, wanted = globals()[row](here)
    for result in results:
        assert_close(result[name], wanted)
