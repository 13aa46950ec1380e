"""Prints the CPU milliseconds of one forward pass on one thread: python forward.py INPUTS.npz MODEL...

An ONNX file runs in onnxruntime, and a Caffe net in OpenCV. This imports nothing of ours, as OpenCV 4 has an
environment of its own.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WARM_UPS, PASSES = 3, 15


def in_onnxruntime(feeds: dict[str, Any], model: str) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, feeds)


def in_opencv(feeds: dict[str, Any], *files: str) -> Callable[[], object]:
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromCaffe(*files)
    outputs = net.getUnconnectedOutLayersNames()

    def step() -> object:
        for name, values in feeds.items():
            net.setInput(values, name)
        return net.forward(outputs)

    return step


def main(inputs: str, *files: str) -> None:
    feeds = {name: values.astype(np.float32) for name, values in np.load(inputs).items()}
    step = in_onnxruntime(feeds, *files) if files[0].endswith(".onnx") else in_opencv(feeds, *files)
    times = []
    for _ in range(WARM_UPS + PASSES):
        start = time.thread_time()
        step()
        times.append(time.thread_time() - start)
    print(statistics.median(times[WARM_UPS:]) * 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
