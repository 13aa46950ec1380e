"""The example models, and the scripts that train them."""

import numpy as np
import pytest

import caffe_bridge
from models.balls import train as balls
from models.digits import train
from tests.nets import DIGITS, assert_close

PICTURES = DIGITS[0].parent / "pictures"


def test_two_pictures_of_a_digit_are_close_and_two_digits_are_not(here):
    caffe_bridge.convert(*DIGITS, output="net.onnx")
    same, different = (
        caffe_bridge.run("net.onnx", inputs={"left": PICTURES / "three.png", "right": PICTURES / name})["distance"]
        for name in ("another_three.png", "eight.png")
    )
    assert same < train.THRESHOLD / 4 and different > 2 * train.THRESHOLD
    assert train.held_out_accuracy(DIGITS[1]) > 0.95


def test_the_script_learns_and_its_tower_is_the_prototxts(here):
    pictures, labels = train.digits()
    weights = train.train(pictures[: train.TRAINING_PICTURES], labels[: train.TRAINING_PICTURES], steps=100)
    train.save(weights, here / "short.caffemodel")
    assert train.held_out_accuracy(here / "short.caffemodel") > 0.85
    options = caffe_bridge.Options(to_blobs=["right_embedding"], dynamic="batch")
    found = caffe_bridge.run(DIGITS[0], "short.caffemodel", inputs=pictures[:5], options=options)["right_embedding"]
    assert_close(found, np.float32(train.embed(weights, pictures[:5])[0]))


@pytest.mark.parametrize("is_retrained", [False, True])
def test_the_detector_finds_each_ball_of_a_frame_and_nothing_else(is_retrained, here):
    if is_retrained:
        balls.main(here)
    folder = here if is_retrained else balls.HERE
    options = caffe_bridge.Options(mean=[128], scale=[1 / 128], detections="batched")
    caffe_bridge.convert(balls.HERE / "balls.prototxt", folder / "balls.caffemodel", output="net.onnx", options=options)
    balls.draw([]).save("empty.png")
    with caffe_bridge.Model("net.onnx") as model:
        found, nothing = model.run(folder / "frame.png"), model.run("empty.png")
    assert (found["detection_out_count"].item(), nothing["detection_out_count"].item()) == (3, 0)
    rows = sorted(found["detection_out"][0, :3], key=lambda row: row[2])
    for row, (label, x, y, size) in zip(rows, balls.SHOWN):
        assert row[0] == label
        corners = np.array([x, y, x, y]) + np.array([-1, -1, 1, 1]) * size / 2
        np.testing.assert_allclose(row[2:] * ([balls.WIDTH, balls.HEIGHT] * 2), corners, atol=1.5)
    with pytest.raises(caffe_bridge.BridgeError, match="has been closed"):
        model.run("empty.png")
