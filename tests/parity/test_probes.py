"""Probes find what no ordinary input shows, and the coverage says what they could not reach."""

import json

import numpy as np
import onnx
import pytest

import caffe_bridge
from caffe_bridge import Options
from tests.nets import DIGITS, conv, converted, inputs, layer, normal, tamper
from tests.parity import mutation
from tests.parity.mutants import KINDS
from tests.parity.tools import failing_sides, node_of, set_attribute, set_values, verified

# No input of an ordinary size gets past the ReLU, so the layers after it see only zeros.
DARK = inputs(x=(1, 4, 6, 6)) + layer("Power", "x", "low", "power_param { shift: -1000 }") + layer("ReLU", "low", "a")


def test_the_digits_model_with_most_of_a_layers_weights_zeroed(here):
    caffe_bridge.convert(*DIGITS, output="net.onnx")
    model = onnx.load("net.onnx")
    set_values(model, node_of(model, "Gemm").input[1], np.s_[:, 16:], np.zeros_like)
    result = verified(*DIGITS)
    assert "probes" in failing_sides(result) and result.first_difference.startswith('layer "left_fc"')


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_one_weight_in_thousands_shows_in_a_layer_that_stays_dark(precision, here):
    model = converted(here, DARK + conv("a", "wide", 512) + conv("wide", "y", 8), precision=precision)
    assert verified()
    set_values(model, node_of(model, "Conv", 1).input[1], (5, 300, 2, 0), lambda weight: weight + 3e-4)
    result = verified()
    assert "probes" in failing_sides(result) and result.first_difference.startswith('layer "y" (Convolution)')


def test_a_channel_with_small_weights_does_not_hide_behind_a_large_one(here):
    weights = normal(2, 4, 3, 3) * np.reshape([1, 1e-7], (2, 1, 1, 1))
    model = converted(here, inputs(x=(1, 4, 6, 6)) + conv("x", "y", 2), {"y": [weights, np.zeros(2)]})
    tamper(model, "y", lambda stored: stored * np.reshape([1, 1.1], (2, 1, 1, 1)))
    assert failing_sides(verified("net.prototxt", "net.caffemodel")) == {"probes"}


@pytest.mark.parametrize(
    ("rest", "op_type", "position", "index", "wrong"),
    [
        (layer("PReLU", "a", "y"), "PRelu", 1, 3, 0.9),
        (layer("ReLU6", "a", "y"), "Clip", 2, (), 6.01),
        (layer("Clip", "a", "y", "clip_param { min: -1 max: 50000 }"), "Clip", 2, (), 49000),
        (layer("Threshold", "a", "y", "threshold_param { threshold: 100 }"), "Greater", 1, (), 100.01),
    ],
    ids=["slope", "saturation", "far limit", "threshold"],
)
def test_a_number_that_only_some_values_reach(rest, op_type, position, index, wrong, here):
    model = converted(here, DARK + rest)
    set_values(model, node_of(model, op_type).input[position], index, lambda _: wrong)
    assert failing_sides(verified()) == {"probes"}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_epsilon_that_only_tiny_values_reach(precision, here):
    set_attribute(
        converted(
            here,
            inputs(x=(1, 8, 3, 3)) + layer("Normalize", "x", "y", "norm_param { across_spatial: false }"),
            precision=precision,
        ),
        "L2Norm",
        epsilon=2e-10,
    )
    assert failing_sides(verified()) == {"probes"}


def test_every_row_of_an_embedding_is_read(here):
    model = converted(
        here, inputs(x=(1, 2)) + layer("Embed", "x", "y", "embed_param { input_dim: 5000 num_output: 3 }")
    )
    assert not verified().coverage.gaps
    set_values(model, node_of(model, "Gather").input[0], (4321, 1), lambda weight: weight + 0.1)
    assert failing_sides(verified()) == {"probes"}


@pytest.mark.parametrize("side", [-1, -2])
@pytest.mark.parametrize("stride", [2, 3, 5])
def test_a_pools_end_pad_shows_behind_other_strides(stride, side, here):
    text = inputs(x=(1, 1, 16 * stride, 16 * stride)) + conv("x", "a", 1, "kernel_size: 8 stride: 8")
    text += layer("Pooling", "a", "y", f"pooling_param {{ kernel_size: {stride} stride: {stride} }}")
    model = converted(here, text, dynamic="all")
    pads = [0, 0, stride - 1, stride - 1]
    pads[side] -= 1
    set_attribute(model, "MaxPool", pads=pads)
    assert "probes" in failing_sides(verified())


def test_coverage_counts_layers_and_weights_in_text_and_json(cli, here):
    converted(here, DARK + conv("a", "y", 2) + layer("BatchNorm", "y", "y", name="bn"))
    command = ["verify", "net.prototxt", "--onnx", "net.onnx"]
    assert "Coverage: 4 of 4 layers and 79 of 79 weights" in cli(*command).out
    coverage = json.loads(cli(*command, "--json").out)["coverage"]
    assert (coverage["covered_layers"], coverage["covered_weights"], coverage["gaps"]) == (4, 79, [])


def test_a_file_with_no_record_says_that_nothing_was_probed_and_is_tried_on_pixels(here):
    text = (
        inputs(x=(1, 3, 6, 6)) + layer("Power", "x", "low", "power_param { shift: -100 }") + layer("ReLU", "low", "a")
    )
    model = converted(here, text + conv("a", "y"))
    del model.metadata_props[:]
    onnx.save(model, "net.onnx")
    result = verified(options=Options(random_weights=True))
    assert result and result.coverage.covered_layers == 0 and result.coverage.gaps[0].cause == "no_record"
    tamper(model, "y", lambda weights: weights * 1.05)
    assert not verified(options=Options(random_weights=True))


def test_layers_whose_blob_an_edit_has_renamed_are_named_as_probed_together(cli, here):
    model = converted(here, inputs(x=(1, 3, 6, 6)) + conv("x", "a") + conv("a", "b") + conv("b", "y"))
    node_of(model, "Conv", 0).output[0] = node_of(model, "Conv", 1).input[0] = "renamed"
    onnx.save(model, "net.onnx")
    result = verified(report="report.html")
    assert result and [(gap.layer, gap.cause) for gap in result.coverage.gaps] == [("a", "merged"), ("b", "merged")]
    assert result.coverage.covered_layers == 1 and "probed as one" in (here / "report.html").read_text()


def test_a_sample_of_planted_errors_is_caught(here):
    planted = list(mutation.plant(2 * len(KINDS), 0, here))
    assert [str(each) for each in planted if each.outcome is mutation.Outcome.MISSED] == []
    assert sum(each.outcome is mutation.Outcome.CAUGHT for each in planted) >= len(KINDS)
