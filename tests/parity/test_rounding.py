"""Rounding alone fails no file, and excusing it lets no fault through."""

import numpy as np
import onnx
import pytest

import caffe_bridge
from caffe_bridge import Options
from tests.nets import conv, converted, inputs, layer, normal, write
from tests.parity.mutants import insert_after
from tests.parity.tools import failing_sides, node_of, set_values, verified

CENTRED = layer("MVN", "x", "zero", "mvn_param { normalize_variance: false }")
CONSTANT = np.full((1, 2, 11, 13), 0.7, np.float32)
# The second layer subtracts nearly all of the first one's result, which leaves its rounding.
CANCELLING = inputs(x=(1, 8, 4, 4)) + conv("x", "a", 8) + layer("Power", "a", "high", "power_param { shift: 1000 }")
CANCELLING += conv("high", "rest", 8, "kernel_size: 1")
CANCELLING_WEIGHTS = {
    "a": [normal(8, 8, 3, 3) / 8, np.zeros(8)],
    "rest": [np.eye(8)[..., None, None] * 1.0004, np.full(8, -1000.4)],
}


@pytest.mark.parametrize(
    "rest", ["", layer("Power", "zero", "y", "power_param { scale: 1e6 }")], ids=["output", "inner"]
)
def test_a_blob_that_cancels_to_zero_passes_with_a_note(rest, here):
    converted(here, inputs(x=CONSTANT.shape) + CENTRED + rest)
    assert caffe_bridge.run("net.onnx", inputs=CONSTANT).popitem()[1].any()
    result = verified(inputs=CONSTANT)
    assert result and result.comparisons[0].blobs[0].excuse == "rounding" and "rounding alone" in result.notes[0]


def test_the_mean_of_a_large_flat_picture_may_round(here):
    converted(here, inputs(x=(1, 2, 224, 224)) + CENTRED)
    assert verified(inputs=np.full((1, 2, 224, 224), 0.7))


@pytest.mark.parametrize("has_record", [True, False])
def test_a_small_fault_in_such_a_blob_still_fails(has_record, here):
    model = converted(here, inputs(x=CONSTANT.shape) + CENTRED)
    if not has_record:
        del model.metadata_props[:]
    onnx.save(model, "net.onnx")
    assert verified(inputs=CONSTANT)
    insert_after(model, "zero", "Add", np.float32(2e-5))
    onnx.save(model, "net.onnx")
    assert "outputs" in failing_sides(verified(inputs=CONSTANT))


def test_an_inner_blob_that_magnifies_fp16s_rounding_passes_while_the_outputs_match(here):
    tail = layer("Power", "rest", "small", "power_param { scale: 1e-3 shift: 1 }") + conv(
        "small", "y", 2, "kernel_size: 1"
    )
    weights = CANCELLING_WEIGHTS | {"y": [np.ones((2, 8, 1, 1)), np.zeros(2)]}
    model = converted(here, CANCELLING + tail, weights, precision="fp16")
    result = verified("net.prototxt", "net.caffemodel")
    assert result and [blob.blob for blob in result.comparisons[0].blobs if blob.excuse] == ["rest"]
    set_values(model, node_of(model, "Conv", 1).input[2], 0, lambda bias: bias + 50)
    assert verified("net.prototxt", "net.caffemodel").first_difference.startswith('layer "rest"')


def test_an_output_that_fp16_spoils_fails_with_a_remedy_that_works(here):
    files = write(here, CANCELLING, CANCELLING_WEIGHTS)
    result = caffe_bridge.verify(*files, options=Options(precision="fp16"))
    assert failing_sides(result) == {"outputs"} and any("--keep-fp32" in note for note in result.notes)
    assert caffe_bridge.verify(*files, options=Options(precision="fp16", keep_fp32=["high", "rest"]))


@pytest.mark.parametrize("fields", ["", "eps: 0.1", "normalize_variance: false"])
def test_an_output_made_from_a_blob_that_cancels_inside_the_net(fields, here):
    text = inputs(x=(2, 1, 1, 1)) + layer("Interp", "x", "flat", "interp_param { height: 11 width: 13 }")
    text += layer("MVN", "flat", "zero", f"mvn_param {{ {fields} }}")
    converted(here, text + conv("zero", "y", 2, "kernel_size: 1 bias_term: false"), dynamic="batch")
    assert verified()
