"""The digits model, and the script that trains it."""

import numpy as np

import caffe_bridge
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
