"""What the engine runner must do, whichever library holds its buffers."""

from pathlib import Path

import numpy as np

import caffe_bridge
from caffe_bridge import Options
from caffe_bridge.runners.tensorrt import EngineRunner
from tests.nets import DIGITS
from tests.plugins.devices import random


def check_that_only_new_shapes_are_bound(open_memory):
    caffe_bridge.convert(*DIGITS, output="net.onnx", options=Options(dynamic="batch"))
    record = caffe_bridge.build("net.onnx", output="net.engine", runtime="rtx", plugins="all")
    one_binding = 2 * len(record.inputs) + len(record.outputs)
    counts = []
    with (
        caffe_bridge.Model("net.onnx") as oracle,
        EngineRunner(Path("net.engine"), record, 0, open_memory=open_memory) as runner,
    ):
        for seed, batch in enumerate([2, 2, 5, 5, 2]):
            feeds = {"left": random((batch, 1, 8, 8), seed=seed), "right": random((batch, 1, 8, 8), seed=seed + 9)}
            outputs = runner.run(feeds)
            for name, wanted in oracle.run(feeds).items():
                np.testing.assert_allclose(outputs[name], wanted, rtol=1e-4, atol=1e-5, strict=True)
            counts.append(len(runner.context.settings))
            runner.context.settings.clear()
    assert counts == [one_binding, 0, one_binding, 0, one_binding]
