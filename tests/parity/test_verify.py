"""`verify` must find every planted fault, and excuse only what it can show to be rounding."""

import json

import numpy as np
import onnx
import pytest

import caffe_bridge
from caffe_bridge import BridgeError, Options
from caffe_bridge.parity import boxes, compare
from caffe_bridge.parity.results import DEFAULT_TOLERANCES
from tests.layers.rows import ROWS, unary
from tests.nets import DIGITS, Case, conv, converted, inputs, layer, normal, tamper, write

TOLERANCE = DEFAULT_TOLERANCES["fp32"]
CONVOLUTIONS = inputs(x=(1, 3, 8, 8)) + conv("x", "conv1") + conv("conv1", "conv2") + conv("conv2", "conv3")
CONVOLUTIONS += (
    layer("BatchNorm", "conv3", "conv3", name="bn3") + conv("conv3", "conv4") + layer("Softmax", "conv4", "y")
)


def set_attribute(model, op_type, **attributes):
    node = next(node for node in model.graph.node if node.op_type == op_type)
    for each in node.attribute:
        if each.name in attributes:
            each.CopyFrom(onnx.helper.make_attribute(each.name, attributes[each.name]))
    onnx.save(model, "net.onnx")


@pytest.mark.parametrize("name", ["conv1", "conv2", "conv3", "conv4"])
def test_weights_scaled_by_five_percent_name_their_layer(name, cli, here):
    tamper(converted(here, CONVOLUTIONS), name, lambda weights: weights * 1.05)
    result = cli("verify", "net.prototxt", "--onnx", "net.onnx", "--seed", "7")
    last = result.out.splitlines()[-1]
    assert result.status == 1 and last.startswith(f'First difference: layer "{name}" (Convolution)')
    assert "element [0, " in last and "would need --rtol 0.02" in last and "seed 7" in last
    assert ('folded with layer "bn3"' in last) == (name == "conv3")
    assert cli("verify", "net.prototxt", "--onnx", "net.onnx", "--rtol", "0.1", "--min-cosine", "0.99").status == 0


def test_a_file_with_no_record_is_judged_by_its_outputs(here):
    model = converted(here, CONVOLUTIONS)
    del model.metadata_props[:]
    onnx.save(model, "net.onnx")
    options = Options(random_weights=True)
    assert caffe_bridge.verify("net.prototxt", onnx="net.onnx", options=options).passed
    tamper(model, "conv2", lambda weights: weights * 1.05)
    assert not caffe_bridge.verify("net.prototxt", onnx="net.onnx", options=options).passed


def test_a_file_that_lost_an_output_or_is_of_another_net_does_not_pass(here):
    model = converted(here, inputs(x=(1, 2)) + layer("TanH", "x", "a") + layer("ReLU", "x", "b"))
    del model.graph.output[1]
    onnx.save(model, "net.onnx")
    assert "no such output" in caffe_bridge.verify("net.prototxt", onnx="net.onnx").first_difference
    caffe_bridge.convert(*DIGITS, output="digits.onnx")
    with pytest.raises(BridgeError, match="was it made from that one"):
        caffe_bridge.verify("net.prototxt", onnx="digits.onnx")


def test_recorded_options_need_no_repeating_and_cannot_be_contradicted(cli, here):
    converted(here, CONVOLUTIONS, to_blobs=["conv2"], mean=[1, 2, 3], dynamic="all")
    result = json.loads(cli("verify", "net.prototxt", "--onnx", "net.onnx", "--to", "conv2", "--json").out)
    assert result["passed"] and result["first_difference"] is None
    sizes = [each["inputs"] for each in result["comparisons"] if each["sides"] == "blobs"]
    assert sizes == ["x 1x3x8x8", "x 2x3x9x10", "x 3x3x22x15"]
    assert "x 5x3x4x21" in cli("verify", "net.prototxt", "--onnx", "net.onnx", "--input-shape", "x:5x3x4x21").out
    assert "another --to" in cli("verify", "net.prototxt", "--onnx", "net.onnx", "--to", "conv3").err


def test_nan_matches_only_caffes_own_and_is_reported(cli, here):
    case = Case("core/normalization_zero_sample")
    result = cli("verify", *case.files, "--input", case.folder / "inputs.npz")
    assert result.status == 0 and "gives NaN by Caffe's own rule, in 5 values" in result.out
    caffe_bridge.convert(*case.files, output="net.onnx")
    set_attribute(onnx.load("net.onnx"), "L2Norm", epsilon=1e-20)
    assert (
        "is 0, not nan" in cli("verify", *case.files, "--onnx", "net.onnx", "--input", case.folder / "inputs.npz").out
    )
    tamper(converted(here, CONVOLUTIONS), "conv2", lambda weights: weights * np.nan)
    assert (
        '"conv2" (Convolution), blob "conv2": element [0, 0, 0, 0] is nan'
        in cli("verify", "net.prototxt", "--onnx", "net.onnx").out
    )


@pytest.mark.parametrize(
    ("wanted", "got", "passes"),
    [
        ([1, np.inf], [1, np.inf], True),
        ([1, np.inf], [1, -np.inf], False),
        ([1, np.inf], [1, 3e38], False),
        ([1, 2], [1, np.inf], False),
        ([1, np.inf], [2, np.inf], False),
        ([1, -3.4e38], [2, -3.4e38], False),
        ([0, 0], [0, 1e-6], False),
        ([0, 0], [0, 0], True),
        ([1e-7, 0], [2e-7, 0], False),
        ([1, 2], [[1, 2]], False),
        ([], [], True),
    ],
)
def test_values_at_the_edges(wanted, got, passes):
    assert compare.values("b", "l", np.float32(wanted), np.float32(got), TOLERANCE).passed == passes


def test_a_blob_of_zeros_names_the_tolerance_that_applies_to_it():
    result = compare.values("b", "l", np.float32([0, 0]), np.float32([0, 6e-8]), TOLERANCE)
    assert not result.passed and "all zeros, so this would need --atol 6e-08" in result.detail


def test_a_large_index_must_be_exact():
    wanted, got = np.float32([150_000]), np.float32([150_001])
    assert compare.values("b", "l", wanted, got, TOLERANCE).passed
    assert not compare.values("b", "l", wanted, got, TOLERANCE, is_exact=True).passed


def test_boxes_match_in_any_order_but_not_with_another_label_or_place():
    a, b, padding = [0, 1, 0.5, 0.1, 0.1, 0.4, 0.4], [0, 1, 0.5, 0.5, 0.5, 0.9, 0.9], [-1] * 7

    def passes(*rows):
        return boxes.matched("b", "l", np.float32([[[a, b]]]), np.float32([[rows]]), TOLERANCE).passed

    assert passes(b, a, padding)
    assert (
        not passes(a, a) and not passes(a, padding) and not passes(a, [0, 2, *b[2:]]) and not passes(a, [*b[:6], 0.91])
    )


def nudged(here, rest, nudge, expected=None):
    """A net whose first layer gives two equal values, one of which the file then makes slightly larger."""
    text = inputs(x=(1, 2, 1, 2)) + layer("Bias", "x", "a", "bias_param { num_axes: -1 }") + rest
    tamper(
        converted(here, text, {"a": [np.zeros((2, 1, 2))]}),
        "a",
        lambda bias: bias + np.reshape([0, nudge, 0, 0], bias.shape),
    )
    feeds = np.ones((1, 2, 1, 2))
    return caffe_bridge.verify("net.prototxt", "net.caffemodel", onnx="net.onnx", inputs=feeds, expected=expected)


@pytest.mark.parametrize(
    "rest",
    [
        layer("ArgMax", "a", "pick") + layer("Power", "pick", "y", "power_param { scale: 3 }"),
        layer("Threshold", "a", "pick", "threshold_param { threshold: 1 }") + layer("Exp", "pick", "y"),
        layer("Pooling", "a", "pick mask", "pooling_param { kernel_size: 2 stride: 2 }")
        + layer("Upsample", "pick mask", "y"),
    ],
)
def test_a_near_tie_is_shown_excused_and_followed(rest, here):
    result = nudged(here, rest, 1e-6)
    assert result.passed and 'near-tie in layer "pick"' in result.notes[0]
    assert nudged(here, rest, 1e-2).first_difference.startswith('layer "a" (Bias)')


@pytest.mark.parametrize(("index", "passes"), [(3, True), (1, True), (2, False)])
def test_expected_outputs_may_fall_on_either_side_of_a_near_tie_and_nowhere_else(index, passes, here):
    expected = {"y": np.full((1, 1, 1, 1), index)}
    assert nudged(here, layer("ArgMax", "a", "y"), 1e-6, expected).passed == passes


def test_a_wrong_choice_from_equal_values_is_no_near_tie(here):
    set_attribute(converted(here, unary("ArgMax", (1, 4))), "ArgMax", select_last_index=0)
    assert not caffe_bridge.verify("net.prototxt", onnx="net.onnx", inputs=np.ones((1, 4))).passed
    set_attribute(converted(here, ROWS["yolo"]), "SelectBoxes", iou_threshold=0.05)
    assert "Yolov3DetectionOutput" in caffe_bridge.verify("net.prototxt", onnx="net.onnx").first_difference


def test_a_score_that_rounding_lifts_over_the_threshold_is_a_near_tie(here):
    text = inputs(loc=(1, 4), x=(1, 2), priors=(1, 2, 4)) + layer(
        "Bias", "x", "conf", "bias_param { num_axes: -1 axis: 0 }"
    )
    text += layer(
        "DetectionOutput", "loc conf priors", "y", "detection_output_param { num_classes: 2 confidence_threshold: 0.5 }"
    )
    tamper(converted(here, text, {"conf": [np.zeros((1, 2))]}), "conf", lambda bias: bias + 1e-6)
    feeds = {"loc": np.zeros((1, 4)), "x": np.full((1, 2), 0.5), "priors": np.array([[[0, 0, 1, 1], [0.1] * 4]])}
    result = caffe_bridge.verify("net.prototxt", "net.caffemodel", onnx="net.onnx", inputs=feeds)
    assert result.passed and "near-tie" in result.notes[0]


@pytest.mark.parametrize("name", ["core/embedding_cosine", "forks/ssd_head", "bvlc/net_inplace_on_input"])
def test_outputs_from_the_users_own_caffe_are_one_more_side(name, cli, here):
    case = Case(name)
    command = ["verify", *case.files, "--input", case.folder / "inputs.npz", "--expected"]
    assert cli(*command, case.folder / "outputs.npz").status == 0
    np.savez("wrong.npz", **{key: value * 1.01 for key, value in np.load(case.folder / "outputs.npz").items()})
    result = cli(*command, "wrong.npz")
    assert result.status == 1 and "against the expected outputs" in result.out.splitlines()[-1]


def test_seeded_inputs_suit_their_layers(here):
    text = inputs(x=(2, 3)) + layer("Log", "x", "y")
    assert not caffe_bridge.verify(*write(here, text)).notes
    with pytest.raises(BridgeError, match="outside 0 to 3"):
        caffe_bridge.run(*write(here, ROWS["hinge"]), inputs={"x": normal(5, 4), "label": np.full(5, 4)})
