"""Running a net in OpenCV."""

import cv2
import numpy as np


def forward(net, feeds, names):
    for name, value in feeds.items():
        net.setInput(np.asarray(value, np.float32), name)
    return net.forward(names)


def opencv_caffe(here, text, feeds):
    (here / "opencv.prototxt").write_text(text)
    net = cv2.dnn.readNetFromCaffe("opencv.prototxt")
    return forward(net, feeds, net.getUnconnectedOutLayersNames())[0]
