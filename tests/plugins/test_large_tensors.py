"""Indexing beyond 2^32 elements. Only a few blocks are run, over memory that is mapped but mostly never touched."""

import math
import mmap

import numpy as np
import pytest

from caffe_bridge.layers.families.l2norm import l2norm, l2norm_backward
from caffe_bridge.layers.families.reduction import reduction, reduction_backward
from caffe_bridge_plugins.operations.base import Numbers
from caffe_bridge_plugins.operations.launch import Buffers
from caffe_bridge_plugins.operations.sums import L2Norm, L2NormBackward, Reduction, ReductionBackward
from tests.plugins.devices import assert_close, random

_MAP_NORESERVE = 0x4000
NORM, NORM_BACKWARD = L2Norm((1,), 0, 0, 0), L2NormBackward((1,), 0, 0, 0)


def sparse(shape):
    try:
        memory = mmap.mmap(-1, 2 * math.prod(shape), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except OSError as error:
        pytest.skip(f"this machine cannot map 8 GB that it does not have: {error}")
    return np.frombuffer(memory, np.float16).reshape(shape)


def plan(emulator, operation, *inputs):
    shapes = [array.shape for array in inputs]
    out = sparse(operation.output_shape(shapes, Numbers()))
    workspace = np.zeros(operation.workspace_bytes(shapes), np.uint8)
    buffers = Buffers(tuple(map(emulator.declare, inputs)), emulator.declare(out), emulator.declare(workspace))
    return out, operation.launches(shapes, "float16", buffers, emulator.shared_limit)


def last_sample(emulator, operation, *inputs):
    out, (launch,) = plan(emulator, operation, *inputs)
    emulator.run_blocks(launch, launch.blocks - 3, launch.blocks)
    return out[-1:]


@pytest.mark.parametrize("sample", [(1,), (128,), (1001,), (65536,), (70000,), (16, 8), (2050, 8)], ids=str)
def test_the_last_of_very_many_samples(emulator, sample):
    shape = (2**32 // math.prod(sample) + 3, *sample)
    x, dy, dy_of_sums = sparse(shape), sparse(shape), sparse(shape[:1])
    x[-1], dy[-1], dy_of_sums[-1] = random(sample), random(sample, seed=1), 0.5
    last_x, last_dy = x[-1:].astype(np.float64), dy[-1:].astype(np.float64)
    assert_close(last_sample(emulator, NORM, x), l2norm(last_x, (1,)))
    assert_close(last_sample(emulator, NORM_BACKWARD, x, dy), l2norm_backward(last_x, last_dy, (1,)), 1.0)
    assert_close(last_sample(emulator, Reduction(3, 1, 0.25), x), reduction(last_x, "SUMSQ", 1, 0.25))
    expected = reduction_backward(last_x, np.array([0.5]), "SUMSQ", 1, 0.25)
    assert_close(last_sample(emulator, ReductionBackward(3, 1, 0.25), x, dy_of_sums), expected)


def test_the_end_of_one_very_long_row(emulator):
    # The first block takes the first tile, and then every 2,048th, of which this tail is the last.
    x = sparse((1, 2**32 + 1001))
    x[0, -1001:] = random(1001)
    out, launches = plan(emulator, NORM, x)
    for launch in launches:
        emulator.run_blocks(launch, 0, 1)
    assert_close(out[:, -1001:], l2norm(x[:, -1001:].astype(np.float64)))
