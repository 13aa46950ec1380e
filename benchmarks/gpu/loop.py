"""The L2 layer of Caffe's forks: a loop over the samples, with two library calls each forward and five back.

Here the scalars stay on the GPU, where that layer waits for each on the host, so this loop is the faster of the two.
"""

import functools
import struct
from pathlib import Path

from caffe_bridge_plugins.cuda import compiler
from caffe_bridge_plugins.operations.launch import Kernel, Launch, Shape, ceil_div

SOURCE = Path(__file__).with_name("loop.cu")
_BLOCK = 256
DOT = Kernel("loop_dot", SOURCE.name, "step_dot", "Step", _BLOCK)
SCALE = Kernel("loop_scale", SOURCE.name, "step_each<TIMES_SCALAR>", "Step", _BLOCK)
UNSCALE = Kernel("loop_unscale", SOURCE.name, "step_each<OVER_ROOT_OF_SCALAR>", "Step", _BLOCK)
SUBTRACT = Kernel("loop_subtract", SOURCE.name, "step_each<DIFFERENCE>", "Step", _BLOCK)
KERNELS = [DOT, SCALE, UNSCALE, SUBTRACT]


@functools.cache
def cubin(kernel: Kernel, architecture: int) -> bytes:
    """The machine code of one of KERNELS."""
    return compiler.compile_source(SOURCE.read_text(encoding="utf-8") + kernel.definition, architecture).cubin


def _for_each_sample(shape: Shape, scalar: int, steps: list[tuple[Kernel, int, int, int]]) -> list[Launch]:
    rows, width = shape
    return [
        Launch(
            kernel,
            1 if kernel is DOT else ceil_div(width, _BLOCK),
            (_BLOCK, 1),
            _BLOCK // 32 * 4,
            struct.pack("<4Qq", *(address + 4 * row * width for address in addresses), scalar, width),
        )
        for row in range(rows)
        for kernel, *addresses in steps
    ]


def forward(shape: Shape, x: int, y: int, scalar: int) -> list[Launch]:
    """y = x / |x| for each row. The other arguments are device addresses."""
    return _for_each_sample(shape, scalar, [(DOT, x, x, 0), (UNSCALE, x, 0, y)])


def backward(shape: Shape, x: int, y: int, dy: int, dx: int, scalar: int) -> list[Launch]:
    """dx = (dy - y (y . dy)) / |x| for each row."""
    steps = [(DOT, y, dy, 0), (SCALE, y, 0, dx), (SUBTRACT, dy, dx, dx), (DOT, x, x, 0), (UNSCALE, dx, 0, dx)]
    return _for_each_sample(shape, scalar, steps)
