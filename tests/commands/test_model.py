"""`Model`, and arguments as Python programs give them."""

import inspect

import numpy as np
import pytest
from PIL import Image

import caffe_bridge
from caffe_bridge import BridgeError, Model, Options
from tests.nets import DIGITS, ROOT, conv, converted, inputs, layer, normal, write

BALLS = ROOT / "models/balls/balls.prototxt", ROOT / "models/balls/balls.caffemodel"
TIMES = inputs(x=(1, 1, 2, 2)) + conv("x", "y", 1, "kernel_size: 1 bias_term: false")


def test_a_model_keeps_its_weights_when_their_file_changes(here):
    model = Model(*write(here, TIMES, {"y": [np.full((1, 1, 1, 1), 3)]}))
    write(here, TIMES, {"y": [np.full((1, 1, 1, 1), 5)]})
    assert (model.run(Image.new("L", (9, 9), 2))["y"] == 6).all()


def test_outputs_say_what_they_hold(here):
    caffe_bridge.convert(*BALLS, output="net.onnx", options=Options(detections="batched"))
    for model in (Model("net.onnx"), Model(*BALLS, options=Options(detections="batched"))):
        assert [(port.name, port.kind) for port in model.outputs] == [
            ("detection_out", "detections"),
            ("detection_out_count", "indices"),
        ]


@pytest.mark.parametrize("empty", [np.zeros((0, 1, 8, 8)), []])
def test_an_empty_batch_gives_empty_results(empty, here):
    options = Options(to_blobs="left_embedding", dynamic="batch")
    caffe_bridge.convert(*DIGITS, output="net.onnx", options=options)
    assert Model("net.onnx").run(empty)["left_embedding"].shape == (0, 16)
    assert caffe_bridge.run(*DIGITS, inputs=empty, options=options)["left_embedding"].shape == (0, 16)


def test_an_empty_batch_gives_no_boxes_and_no_made_up_total(here):
    assert Model(*BALLS, options=Options(dynamic="batch")).run([])["detection_out"].shape == (1, 1, 0, 7)
    converted(here, inputs(x=(1, 3)) + layer("Reduction", "x", "y"), dynamic="batch")
    with pytest.raises(BridgeError, match="one result for the whole batch"):
        Model("net.onnx").run(np.zeros((0, 3)))


def test_a_mean_image_as_an_array_none_and_numpys_integers(here):
    mean = normal(3, 4, 5)
    text = inputs(x=(1, 3, 9, 9)) + layer("Dropout", "x", "y")
    converted(here, text, mean=mean, scale=None, level=np.int64(0), input_shapes={"x": np.array([1, 3, 4, 5])})
    assert (caffe_bridge.run("net.onnx", inputs=np.zeros((3, 4, 5)), device=np.uint8(0))["y"] == -mean).all()
    assert caffe_bridge.verify("net.prototxt", onnx="net.onnx", seed=np.int64(3)).passed
    assert Options(mean=None, to_blobs=None, input_shapes=None) == Options()
    assert Options(mean=np.float32([1, 2, 3]).reshape(3, 1, 1)) == Options(mean=[1, 2, 3])


CALLS = {
    "Model": {"model": "net.onnx"},
    "Options": {},
    "build": {"model": "net.onnx", "output": "net.engine"},
    "convert": {"net": "net.prototxt", "weights": "net.caffemodel", "output": "out.onnx"},
    "inspect": {"net": "net.prototxt"},
    "measure_latency": {"model": "net.onnx"},
    "package": {"model": "net.onnx", "output": "repository"},
    "plugin_library": {"output": "plugins.so"},
    "run": {"model": "net.onnx", "inputs": np.zeros((1, 2, 2))},
    "verify": {"net": "net.prototxt", "weights": "net.caffemodel"},
}


@pytest.mark.parametrize("name", CALLS)
def test_an_argument_of_a_wrong_type_is_a_clear_error(name, here):
    converted(here, TIMES, {"y": [np.ones((1, 1, 1, 1))]})
    function = getattr(caffe_bridge, name)
    for argument in inspect.signature(function).parameters:
        for wrong in (object(), [object()], {object(): 1}):
            with pytest.raises(BridgeError):
                function(**CALLS[name] | {argument: wrong})


def test_public_names_show_in_dir_and_are_documented():
    assert set(caffe_bridge.__all__) <= set(dir(caffe_bridge))
    for name in caffe_bridge.__all__:
        public = getattr(caffe_bridge, name)
        if inspect.isfunction(public):
            arguments = inspect.signature(public).parameters
            assert [word for word in (*arguments, "Returns:") if word not in public.__doc__] == [], name
