"""Half precision, judged by an evaluator that really rounds and overflows."""

import shlex

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import caffe_bridge
from caffe_bridge import Options
from tests.layers.rows import ROWS
from tests.nets import assert_close, conv, converted, inputs, layer, normal, op_types, write

START = inputs(x=(2, 3, 6, 6)) + conv("x", "c", 8)
SQUARE, ROOT = "power_param { power: 2 }", "power_param { power: -0.5 }"
CHAINS = {
    "l2norm": layer("L2Normalize", "c", "n"),
    "sumsq": layer("Reduction", "c", "s", "reduction_param { operation: SUMSQ axis: 1 }")
    + layer("Power", "s", "p", ROOT)
    + layer("Scale", "c p", "n", "scale_param { axis: 0 }"),
    "square_and_sum": layer("Power", "c", "q", SQUARE)
    + layer("Reduction", "q", "s", "reduction_param { axis: 1 }")
    + layer("Power", "s", "p", ROOT)
    + layer("Scale", "c p", "n", "scale_param { axis: 0 }"),
    "product_and_pool": layer("Eltwise", "c c", "q", "eltwise_param { operation: PROD }")
    + layer("Pooling", "q", "s", "pooling_param { pool: AVE kernel_size: 3 pad: 1 }")
    + layer("Power", "s", "p", ROOT)
    + layer("Eltwise", "c p", "n", "eltwise_param { operation: PROD }"),
    "lrn": layer("LRN", "c", "n", "lrn_param { norm_region: WITHIN_CHANNEL beta: 0.5 }"),
    "mvn": layer("MVN", "c", "n"),
}


def types_of(model):
    """The type that each layer's first node works in."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input)}
    nodes = [node for node in graph.node if node.op_type != "Cast" and node.input[0] in types]
    return {
        node.doc_string.split('"')[1]: onnx.helper.tensor_dtype_to_np_dtype(types[node.input[0]]).name
        for node in reversed(nodes)
    }


def assert_survives(here, text, feeds, weights=None):
    model = converted(here, text, weights, precision="fp16")
    wanted = caffe_bridge.run(
        *write(here, text, weights), inputs=feeds, options=Options(random_weights=weights is None)
    )
    for got, name in zip(ReferenceEvaluator(model).run(list(wanted), feeds), wanted):
        assert got.dtype == np.float32
        assert_close(got, wanted[name], 5e-3)
    return model


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("size", [1000, 0.001])
def test_norms_neither_overflow_nor_vanish_and_the_net_returns_to_fp16(name, size, here):
    weights = {"c": [normal(8, 3, 3, 3) / 5, np.zeros(8)], "y": [normal(4, 8, 3, 3) / 8, np.zeros(4)]}
    model = assert_survives(here, START + CHAINS[name] + conv("n", "y"), {"x": normal(2, 3, 6, 6) * size}, weights)
    assert (types_of(model)["c"], types_of(model)["y"]) == ("float16", "float16")


def test_a_small_epsilon_survives(here):
    text = (
        START
        + layer("ReLU", "c", "r")
        + layer("Power", "r", "e", "power_param { shift: 1e-12 }")
        + layer("Log", "e", "y")
    )
    assert_survives(here, text, {"x": np.zeros((2, 3, 6, 6), np.float32)})


@pytest.mark.parametrize("size", [1e6, 1e-7])
def test_weights_out_of_range_stay_in_fp32(size, here):
    weights = {"c": [normal(8, 3, 3, 3) * size, np.zeros(8)], "y": [normal(4, 8, 3, 3), np.zeros(4)]}
    types = types_of(converted(here, START + conv("c", "y"), weights, precision="fp16"))
    assert types == {"c": "float32", "y": "float16"}


def test_indices_past_2048_are_exact(here):
    text = inputs(words=(1, 2)) + layer("Reshape", "words", "flat", "reshape_param { shape { dim: -1 } }")
    text += layer("Embed", "flat", "y", "embed_param { input_dim: 5000 num_output: 3 }")
    assert_survives(here, text, {"words": np.array([[2049, 4097]], np.float32)})
    text = (
        inputs(x=(1, 5000)) + layer("ArgMax", "x", "best", "argmax_param { axis: 1 }") + layer("Flatten", "best", "y")
    )
    assert (
        ReferenceEvaluator(converted(here, text, precision="fp16")).run(None, {"x": np.eye(1, 5000, 4097, np.float32)})[
            0
        ]
        == 4097
    )


def test_boxes_are_decoded_in_fp32(here):
    assert "Cast" not in op_types(converted(here, ROWS["proposal"], precision="fp16"))[:5]
    assert not [each for each in onnx.load("net.onnx").graph.initializer if each.data_type == onnx.TensorProto.FLOAT16]


def test_casts_are_few(here):
    text = (
        inputs(x=(1, 4, 6, 6))
        + layer("Slice", "x", "a b")
        + conv("a", "c")
        + conv("b", "d")
        + layer("Concat", "c d", "e")
    )
    text += (
        layer("LRN", "e", "f")
        + layer("ReLU", "f", "g")
        + layer("LRN", "g", "h")
        + conv("h", "i")
        + layer("Softmax", "i", "y")
    )
    assert op_types(converted(here, text, precision="fp16")).count("Cast") == 4


def test_verify_finds_overflow_and_its_cure_works(cli, here):
    weights = {
        "c": [normal(8, 3, 3, 3) * 300, np.zeros(8)],
        "y": [normal(4, 8, 3, 3) / 1000, np.zeros(4)],
        "z": [normal(4, 4, 3, 3), np.zeros(4)],
    }
    files = write(here, START + layer("ReLU", "c", "c", name="relu") + conv("c", "y") + conv("y", "z"), weights)
    np.save("x.npy", normal(2, 3, 6, 6) * 100)
    seeded = caffe_bridge.verify(*files, options=Options(precision="fp16"))
    first = seeded.comparisons[0].blobs[1]
    assert seeded.passed and first.blob == "c" and first.headroom == pytest.approx(65504 / first.largest)

    result = cli("verify", *files, "--precision", "fp16", "--input", "x.npy")
    assert result.status == 1 and 'First difference: layer "c" (Convolution), blob "c": it reaches' in result.out
    cure = shlex.split(result.out.partition("Convert with ")[2].splitlines()[0])
    assert cure == ["--keep-fp32", "c,relu,y"]
    assert cli("verify", *files, "--precision", "fp16", "--input", "x.npy", *cure).status == 0
