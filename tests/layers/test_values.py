"""Expected values for the layers that no golden case has: worked by hand, or by plain loops."""

import math

import numpy as np
import pytest

import caffe_bridge
from tests.layers.rows import ROWS
from tests.layers.tools import assert_gives, sigmoid, unary
from tests.nets import both_results, converted, inputs, layer, normal

X = normal(2, 3, 4, 5)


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
