"""Prints the seconds that one picture's reshapes and forward passes take. It also runs in real pycaffe's Python 3.6."""

import importlib
import os
import sys
import time

import numpy as np

HEIGHT = 480
WIDTH = 640
# MTCNN's usual pyramid, for faces of 20 pixels and more, and the crops of a picture with a few faces.
FIRST_SCALE = 12 / 20
SCALE_STEP = 0.709
SECOND_STAGE_CROPS = 100
THIRD_STAGE_CROPS = 10
ROUNDS = 9


def main(module: str, models: str) -> None:
    caffe = importlib.import_module(module)
    first, second, third = (
        caffe.Net(
            os.path.join(models, name, "net.prototxt"), os.path.join(models, name, "weights.caffemodel"), caffe.TEST
        )
        for name in ("mtcnn_pnet", "mtcnn_rnet", "mtcnn_onet")
    )
    work = []
    scale = FIRST_SCALE
    while HEIGHT * scale >= 12:
        work.append((first, (1, 3, int(WIDTH * scale), int(HEIGHT * scale))))
        scale *= SCALE_STEP
    work += [(second, (SECOND_STAGE_CROPS, 3, 24, 24)), (third, (THIRD_STAGE_CROPS, 3, 48, 48))]
    inputs = [np.random.RandomState(0).uniform(-1, 1, shape).astype(np.float32) for _, shape in work]

    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for (net, shape), values in zip(work, inputs):
            net.blobs["data"].reshape(*shape)
            net.blobs["data"].data[...] = values
            net.forward()
        seconds.append(time.perf_counter() - start)
    print(np.median(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
