"""Inputs as people have them: arrays of any type, and pictures of any kind."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

import caffe_bridge
from caffe_bridge import BridgeError
from tests.layers.rows import unary
from tests.nets import DIGITS, converted, inputs, layer

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
BGR = RGB[..., ::-1].transpose(2, 0, 1)[None]


@pytest.fixture
def echo(here):
    converted(here, unary("Dropout", BGR.shape))
    return lambda source: caffe_bridge.run("net.onnx", inputs=source)["y"]


@pytest.mark.parametrize("array", [BGR, BGR.astype(np.float64), BGR.astype(">i4"), BGR[0], np.asfortranarray(BGR)])
def test_arrays_of_any_type_or_with_no_batch_axis(array, echo):
    np.save("x.npy", array)
    np.savez("unnamed.npz", array)
    np.savez_compressed("named.npz", x=array)
    for source in ("x.npy", "unnamed.npz", "named.npz", array, {"x": array}):
        assert (echo(source) == BGR).all()


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": BGR}, 'did you mean "x"'),
        ({"x": RGB}, "channels are on the wrong axis"),
        ({"x": BGR[..., :5]}, "is 1x3x4x5, but the model takes 1x3x4x6"),
        ({"x": BGR * 1e300}, "which float32 cannot"),
        ({"x": BGR * 1j}, "complex"),
        ({"x": np.array([Trap()])}, "never unpickled"),
        ({}, "holds no arrays"),
    ],
)
def test_bad_arrays_are_refused(arrays, cause, echo, here):
    np.savez("x.npz", **arrays)
    with pytest.raises(BridgeError, match=cause):
        echo("x.npz")
    assert not (here / "unpickled").exists()


@pytest.mark.parametrize(("shape", "cause"), [((10**9,), "truncated"), ((10**6, 10**6), "past the limit")])
def test_a_header_is_not_believed_before_memory_is_taken(shape, cause, echo):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(BridgeError, match=cause):
        echo("x.npz")


def test_a_uint8_model_does_not_round_its_input_in_silence(here):
    converted(here, unary("Dropout", BGR.shape), input_type="uint8")
    with pytest.raises(BridgeError, match="which uint8 cannot"):
        caffe_bridge.run("net.onnx", inputs=BGR / 255)


def test_pictures_of_any_kind_give_bgr_from_0_to_255(echo):
    Image.fromarray(RGB).save("plain.png")
    Image.fromarray(RGB).convert("RGBA").save("opaque.png")
    Image.fromarray(RGB).quantize(24).save("palette.png")
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save("rotated.png", exif=sideways)
    for name in ("plain", "opaque", "palette", "rotated"):
        assert (echo(f"{name}.png") == BGR).all(), name
    Image.fromarray(RGB[..., 0]).save("grey.png")
    Image.fromarray(RGB[..., 0].astype(np.uint16) * 257).save("deep.png")
    assert (echo("grey.png") == RGB[..., 0]).all() and (echo("deep.png") == RGB[..., 0]).all()
    Image.fromarray(np.dstack([RGB, np.zeros((4, 6), np.uint8)])).save("clear.png")
    assert (echo("clear.png") == 255).all()


def test_run_says_how_it_fed_a_picture(cli, here):
    Image.fromarray(RGB).save("p.png")
    converted(here, unary("Dropout", (2, 3, 8, 9)))
    result = cli("run", "net.onnx", "--input", "p.png", "-o", "y.npz")
    assert all(words in result.err for words in ("resized from 4x6 to 8x9", "BGR, 0 to 255", "batch of 2"))
    converted(
        here,
        unary("Dropout", (1, 3, 8, 9)),
        dynamic="all",
        layout="nhwc",
        input_type="uint8",
        swap_rb=True,
        mean=[1, 2, 3],
    )
    assert "kept at 4x6, RGB" in cli("run", "net.onnx", "--input", "p.png", "-o", "y.npz").err
    assert (np.load("y.npz")["y"] == BGR - np.reshape([1, 2, 3], (3, 1, 1))).all()


def test_bad_pictures_are_refused(echo, here):
    Image.fromarray(np.tile(RGB, (20, 20, 1))).save("p.jpg")
    (here / "cut.jpg").write_bytes((here / "p.jpg").read_bytes()[:900])
    (here / "notes.txt").write_text("hello")
    Image.new("1", (9000, 9000)).save("huge.png")
    for name, cause in (
        ("cut.jpg", "truncated"),
        ("notes.txt", "not an .npz"),
        ("huge.png", "more pixels than the limit"),
    ):
        with pytest.raises(BridgeError, match=cause):
            echo(name)


def test_im_info_is_filled_in_unless_given(here):
    text = inputs(data=(1, 3, 8, 9), im_info=(1, 3), scores=(1, 18, 1, 1), offsets=(1, 36, 1, 1))
    text += layer(
        "Python",
        "scores offsets im_info",
        "rois",
        "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' }",
    )
    converted(here, text, to_blobs=["rois", "im_info", "data"])
    Image.fromarray(RGB).save("p.png")
    feeds = {"data": "p.png", "scores": np.ones((1, 18, 1, 1)), "offsets": np.ones((1, 36, 1, 1))}
    assert caffe_bridge.run("net.onnx", inputs=feeds)["im_info_out"].tolist() == [[8, 9, 2]]
    assert caffe_bridge.run("net.onnx", inputs=feeds | {"im_info": np.array([5, 6, 1])})["im_info_out"].tolist() == [
        [5, 6, 1]
    ]


def test_several_inputs_need_their_names(cli, here):
    picture = DIGITS[0].parent / "pictures" / "three.png"
    assert "NAME=FILE" in cli("run", *DIGITS, "--input", picture, "-o", "y.npz").err
    assert (
        'no value was given for the input "right"'
        in cli("run", *DIGITS, "--input", f"left={picture}", "-o", "y.npz").err
    )


def test_time_gives_a_median_and_a_99th_percentile(cli, echo):
    result = json.loads(cli("run", "net.onnx", "--time", "--json").out)
    assert result["runs"] >= 20 and 0 < result["median_ms"] <= result["p99_ms"] and "onnxruntime" in result["runner"]
