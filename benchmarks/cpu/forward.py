"""Times forward passes on one thread: python forward.py INPUTS.npz MODEL...

For each line that it reads, it prints the CPU milliseconds of one pass. An ONNX file runs in onnxruntime, and a Caffe
net in OpenCV. This imports nothing of ours, as OpenCV 4 has an environment of its own.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# A pass shorter than this is repeated, and the mean is taken.
LEAST_SECONDS = 0.005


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
    for _ in sys.stdin:
        # The other process has just run, so one pass goes to filling the caches.
        step()
        start = time.thread_time()
        passes = 0
        while time.thread_time() - start < LEAST_SECONDS:
            step()
            passes += 1
        print((time.thread_time() - start) / passes * 1000, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
