"""Expected values for the layers that no golden case has: worked by hand, or by plain loops."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caffe_bridge
from tests.layers.rows import DETECTION, PROPOSAL, ROWS, YOLO, unary
from tests.nets import Case, assert_close, both_results, converted, inputs, layer, normal

X = normal(2, 3, 4, 5)


def assert_gives(here, text, feeds, wanted, weights=None, **options):
    for result in both_results(here, text, feeds, weights, **options):
        for name, value in wanted.items():
            assert_close(result[name], value)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def test_layers_that_move_values(here):
    assert_gives(here, ROWS["flip"], X, {"y": X[:, :, ::-1, ::-1]})
    assert_gives(here, unary("Flip", X.shape), X, {"y": X[..., ::-1]})
    assert_gives(here, ROWS["reverse"], normal(3, 4, 2), {"y": normal(3, 4, 2)[:, ::-1]})
    assert_gives(here, ROWS["transpose"], normal(2, 3, 4), {"y": np.einsum("abc->cab", normal(2, 3, 4))})
    assert_gives(here, ROWS["crop_center"], normal(2, 3, 7, 9), {"y": normal(2, 3, 7, 9)[:, :, 1:6, 3:6]})


SCORES, LABELS = np.array([[2.0, -1, 0.5], [0, 1, 3]]), np.array([0, 1])
LOG_P = SCORES - np.log(np.exp(SCORES).sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("kind", "fields", "scores", "wanted"),
    [
        ("HingeLoss", "", SCORES, (0 + 0 + 1.5 + 1 + 0 + 4) / 2),
        ("HingeLoss", "hinge_loss_param { norm: L2 }", SCORES, (1.5**2 + 1 + 16) / 2),
        ("MultinomialLogisticLoss", "", np.array([[0.5, 0.2, 0.3], [1, 0, 0]]), -(math.log(0.5) + math.log(1e-20)) / 2),
        ("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", SCORES, -LOG_P[0, 0]),
        ("SoftmaxWithLoss", "loss_param { ignore_label: 1 normalization: FULL }", SCORES, -LOG_P[0, 0] / 2),
        ("SoftmaxWithLoss", "loss_param { normalization: NONE }", SCORES, -LOG_P[0, 0] - LOG_P[1, 1]),
        ("Accuracy", "", SCORES, 0.5),
        ("Accuracy", "", np.ones((2, 3)), 0),
        ("Accuracy", "accuracy_param { ignore_label: 1 }", SCORES, 1),
    ],
)
def test_losses_with_labels(kind, fields, scores, wanted, here):
    text = inputs(x=(2, 3), label=(2,)) + layer(kind, "x label", "y", fields)
    assert_gives(here, text, {"x": scores, "label": LABELS}, {"y": wanted})


def test_other_losses(here):
    matrix = np.arange(9.0).reshape(3, 3)
    text = inputs(x=(2, 3), label=(2,), h=(3, 3)) + layer("InfogainLoss", "x label h", "y")
    assert_gives(here, text, {"x": SCORES, "label": LABELS, "h": matrix}, {"y": -(LOG_P * matrix[:2]).sum() / 2})

    text = inputs(x=(1, 2), target=(1, 2)) + layer("SigmoidCrossEntropyLoss", "x target", "y")
    assert_gives(
        here, text, {"x": np.array([[2.0, 200]]), "target": np.array([[1, 0]])}, {"y": 200 - math.log(sigmoid(2))}
    )

    feeds = {"a": np.array([[3.0, 4], [0.6, 0.8]]), "b": np.zeros((2, 2)), "same": np.array([1, 0])}
    for fields, apart in (("margin: 3", (3 - 1) ** 2), ("margin: 3 legacy_version: true", 3 - 1)):
        text = inputs(a=(2, 2), b=(2, 2), same=(2,)) + layer(
            "ContrastiveLoss", "a b same", "y", f"contrastive_loss_param {{ {fields} }}"
        )
        assert_gives(here, text, feeds, {"y": (25 + apart) / 4})


def test_ctc_drops_blanks_and_repeats(here):
    best = np.array([[1, 1, 0, 1, 2, 2, 0, 0, 2], [0] * 9]).T
    wanted = np.array([[1, 1, 2, 2] + [-1] * 5, [-1] * 9])[..., None, None]
    assert_gives(here, ROWS["ctc"], np.eye(3)[best], {"y": wanted})


def test_unbroken_lstms_equal_caffes_own_with_cont(here):
    x, inward, bias, recurrent = normal(4, 2, 3), normal(20, 3, seed=1), normal(20, seed=2), normal(20, 5, seed=3)
    text = inputs(x=x.shape, cont=(4, 2)) + layer("LSTM", "x cont", "y", "recurrent_param { num_output: 5 }")
    wanted, _ = both_results(here, text, {"x": x, "cont": np.ones((4, 2))}, {"y": [inward, bias, recurrent]})
    assert_gives(here, ROWS["lstm_unbroken"], x, wanted, {"y": [inward, bias, recurrent]})
    assert_gives(here, ROWS["lstm_ocr"], x, wanted, {"y": [inward, recurrent, bias]})


def test_lstm_unit(here):
    text = inputs(c=(1, 1, 1), gates=(1, 1, 4), cont=(1, 1)) + layer("LSTMUnit", "c gates cont", "cell h")
    cell = sigmoid(2) * 0.5 + sigmoid(1) * math.tanh(-4)
    feeds = {"c": np.full((1, 1, 1), 0.5), "gates": np.array([[[1.0, 2, 3, -4]]]), "cont": np.ones((1, 1))}
    assert_gives(here, text, feeds, {"cell": [[[cell]]], "h": [[[sigmoid(3) * math.tanh(cell)]]]})


def test_video_layers_equal_stock_ones(here):
    x, weights = normal(2, 2, 4, 5, 6), {"y": [normal(4, 2, 2, 3, 2), normal(4)]}
    stock = unary(
        "Convolution",
        x.shape,
        "convolution_param { num_output: 4 kernel_size: [2, 3, 2] stride: [1, 2, 2] pad: [0, 1, 1] }",
    )
    assert_gives(here, ROWS["nd_convolution"], x, both_results(here, stock, x, weights)[0], weights)
    planes = unary("Pooling", (2, 8, 5, 6), "pooling_param { kernel_h: 3 kernel_w: 2 stride: 2 pad: 1 }")
    pooled = both_results(here, planes, x.reshape(2, 8, 5, 6))[0]["y"].reshape(2, 2, 4, 3, 4)
    assert_gives(here, ROWS["nd_pooling"], x, {"y": np.maximum(pooled[:, :, :-1], pooled[:, :, 1:])})


def test_normface_l1_and_second_top(here):
    x = np.array([[3.0, -4]])
    for kind, norm in (("L1", 7), ("L2", 5)):
        text = unary("Normalize", (1, 2), f"normalize_param {{ normalize_type: '{kind}' }}", "y norm")
        assert_gives(here, text, x, {"y": (x / norm).reshape(1, 2, 1, 1), "norm": np.full((1, 1, 1, 1), norm)})


def test_an_empty_average_window_is_nan_as_in_caffe(here):
    text = unary("Pooling", (1, 1, 1, 3), "pooling_param { pool: AVE kernel_size: 1 stride: 3 }")
    assert_gives(here, text, np.array([[[[5.0, 6, 7]]]]), {"y": np.array([[[[5, np.nan]]]])})


def test_the_mask_holds_the_first_of_equal_maxima(here):
    text = unary("Pooling", (1, 1, 3, 3), "pooling_param { kernel_size: 2 stride: 2 pad: 1 }", "y mask")
    assert_gives(here, text, np.zeros((1, 1, 3, 3)), {"mask": [[[[0, 1], [3, 4]]]]})


def overlap(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@pytest.mark.parametrize("is_gaussian", [False, True])
def test_yolo_against_plain_loops(is_gaussian, here):
    own = 8 if is_gaussian else 4
    feeds = {"a": normal(1, 2 * (own + 4), 2, 3), "b": normal(1, 2 * (own + 4), 4, 6, seed=1)}
    candidates = []
    for x, anchors in ((feeds["a"], [(37, 58), (81, 82)]), (feeds["b"], [(10, 14), (23, 27)])):
        rows, columns = x.shape[2:]
        for row, column, box, label in itertools.product(range(rows), range(columns), range(2), range(3)):
            v = x[0, box * (own + 4) :, row, column]
            tx, ty, tw, th = v[: own : own // 4]
            certainty = (4 - sum(map(sigmoid, v[1:8:2]))) / 4 if is_gaussian else 1
            cx, cy = (column + sigmoid(tx)) / columns, (row + sigmoid(ty)) / rows
            w, h = math.exp(tw) * anchors[box][0] / 96, math.exp(th) * anchors[box][1] / 64
            score = sigmoid(v[own]) * certainty * sigmoid(v[own + 1 + label])
            candidates.append([0, label + 1, score, cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2])
    kept = []
    for each in sorted(candidates, key=lambda each: -each[2]):
        if each[2] > 0.15 and all(overlap(each[3:], other[3:]) < 0.45 for other in kept):
            kept.append(each)
    assert 5 < len(kept) < 60
    fields = f"yolov3_detection_output_param {{ {YOLO} confidence_threshold: 0.15 gaussian_box: {is_gaussian} }}"
    text = inputs(**{name: x.shape for name, x in feeds.items()}) + layer("Yolov3DetectionOutput", "a b", "y", fields)
    assert_gives(here, text, feeds, {"y": [[kept + [[-1] * 7] * (60 - len(kept))]]})


def test_refinedet_is_ssd_on_refined_priors_that_look_like_objects(here):
    feeds = {
        name: each[:1]
        for name, each in np.load(Case("forks/detectionoutput_center_size").folder / "inputs.npz").items()
    }
    arm_loc, arm_conf = normal(1, 48), np.random.default_rng(1).random((1, 24))
    shapes = {name: each.shape for name, each in feeds.items()}
    boxes, variances = feeds["priors"].reshape(2, 12, 4)
    moves, sizes = arm_loc.reshape(12, 4) * variances, boxes[:, 2:] - boxes[:, :2]
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2 + moves[:, :2] * sizes, np.exp(moves[:, 2:]) * sizes / 2
    refined = np.stack([np.hstack([centres - halves, centres + halves]), variances]).reshape(1, 2, 48)
    conf = (feeds["conf"].reshape(12, 3) * (arm_conf.reshape(12, 2)[:, 1:] >= 0.4)).reshape(1, 36)
    fields = f"detection_output_param {{ {DETECTION} objectness_score: 0.4 }}"
    wanted, _ = both_results(
        here,
        inputs(**shapes) + layer("DetectionOutput", "loc conf priors", "y", fields),
        feeds | {"priors": refined, "conf": conf},
    )
    assert wanted["y"][0, 0, 2, 1] > 0
    text = inputs(**shapes, arm_conf=(1, 24), arm_loc=(1, 48)) + layer(
        "DetectionOutput", "loc conf priors arm_conf arm_loc", "y", fields
    )
    assert_gives(here, text, feeds | {"arm_conf": arm_conf, "arm_loc": arm_loc}, wanted)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([-1, 1, 3, 8]),
    st.sampled_from([-1, 2, 9, 70]),
    st.sampled_from([1, 0.8]),
    st.booleans(),
    st.integers(0, 999),
)
def test_box_selection_is_caffes_with_tied_scores_and_every_limit(tmp_path_factory, top_k, keep, eta, is_shared, seed):
    random = np.random.default_rng(seed)
    low = random.integers(0, 6, (2, 16, 1 if is_shared else 3, 2))
    boxes = np.concatenate([low, low + random.integers(2, 7, low.shape)], axis=-1).astype(float)
    scores, wanted = random.integers(0, 8, (2, 16, 3)) / 8, []
    for image in range(2):
        found = []
        for label in (0, 2):
            order = sorted(
                (p for p in range(16) if scores[image, p, label] > 0.125), key=lambda p: -scores[image, p, label]
            )
            kept, limit = [], 0.71
            for p in order[: top_k if top_k > 0 else None]:
                box = boxes[image, p, 0 if is_shared else label]
                if all(overlap(box, other[3:]) <= limit for other in kept):
                    kept.append([image, label, scores[image, p, label], *box])
                    limit *= eta if limit > 0.5 else 1
            found += kept
        wanted += sorted(sorted(found, key=lambda row: -row[2])[: keep if keep > 0 else None], key=lambda row: row[1])
    fields = f"num_classes: 3 background_label_id: 1 share_location: {is_shared} keep_top_k: {keep} "
    fields += "confidence_threshold: 0.125 variance_encoded_in_target: true "
    fields += f"nms_param {{ nms_threshold: 0.71 top_k: {top_k} eta: {eta} }}"
    feeds = {"loc": boxes.reshape(2, -1), "conf": scores.reshape(2, -1), "priors": np.zeros((1, 2, 64))}
    text = inputs(**{name: each.shape for name, each in feeds.items()}) + layer(
        "DetectionOutput", "loc conf priors", "y", f"detection_output_param {{ {fields} }}"
    )
    for result in both_results(tmp_path_factory.mktemp("boxes"), text, feeds):
        rows = result["y"][0, 0]
        assert rows.tolist() == wanted + [[-1] * 7] * (len(rows) - len(wanted))


def test_proposals_are_padded_and_padding_pools_to_zero(here, caplog):
    caplog.set_level("INFO")
    text = inputs(scores=(1, 2, 1, 2), offsets=(1, 4, 1, 2), im_info=(1, 3), map=(1, 1, 1, 2))
    text += layer(
        "Python", "scores offsets im_info", "rois", PROPOSAL.format("{scales: [1], ratios: [1], post_nms_topN: 3}")
    )
    text += layer("ROIPooling", "map rois", "y", "roi_pooling_param { pooled_h: 1 pooled_w: 1 spatial_scale: 0.02 }")
    feeds = {
        "scores": np.array([[[[0, 0]], [[0.2, 0.9]]]]),
        "offsets": np.zeros((1, 4, 1, 2)),
        "im_info": np.array([[16, 32, 1]]),
        "map": np.array([[[[5, 7]]]]),
    }
    wanted = {"rois": [[0, 16, 0, 31, 15], [0, 0, 0, 16, 15], [-1] * 5], "y": np.reshape([7, 5, 0], (3, 1, 1, 1))}
    assert_gives(here, text, feeds, wanted, to_blobs=["rois", "y"])
    assert "pre_nms_topN: 6000, post_nms_topN: 3, nms_thresh: 0.7, min_size: 16" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (unary("Pooling", X.shape, "pooling_param { pool: STOCHASTIC kernel_size: 2 }"), "STOCHASTIC"),
        (unary("Pooling", X.shape, "pooling_param { kernel_size: 7 }"), "kernel 7x7 .* input 4x5"),
        (unary("Pooling", X.shape, "pooling_param { kernel_size: 2 pad_h: 1 }"), "both pad_h and pad_w"),
        (unary("Convolution", X.shape, "convolution_param { num_output: 4 kernel_size: 1 group: 2 }"), "group 2"),
        (unary("Dropout", X.shape, "dropout_param { sample_weights_test: true }"), "random at test time"),
        (unary("Dropout", X.shape, "phase: TRAIN"), "random at test time"),
        (unary("BN", X.shape), "several meanings.*four blobs.*two blobs"),
        (unary("LRN", X.shape, "lrn_param { local_size: 4 }"), "odd"),
        (unary("Reshape", X.shape, "reshape_param { shape { dim: [7, -1] } }"), "does not fill"),
        (unary("Reduction", ()), "scalar has no axes"),
        (unary("Python", X.shape, "python_param { module: 'mine' layer: 'Thing' }"), "never imported"),
        (ROWS["proposal"].replace("pre_nms_topN", "pre_nms_top"), 'did you mean "pre_nms_topN"'),
        (
            inputs(x=(2, 3), label=(2,)) + layer("InfogainLoss", "x label", "y", "infogain_loss_param { source: 'h' }"),
            "never opened",
        ),
        (
            layer("DummyData", "", "y", "dummy_data_param { shape { dim: 2 } data_filler { type: 'gaussian' } }"),
            "random",
        ),
    ],
)
def test_what_has_no_one_result_is_refused(text, cause, here):
    with pytest.raises(caffe_bridge.BridgeError, match=cause):
        converted(here, text)
