"""Checking each kernel's result, and then timing it beside a copy, PyTorch and the per-sample loop."""

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np

from benchmarks.gpu import loop, pytorch
from benchmarks.gpu.cases import LOOP_TARGET, Array, Case
from caffe_bridge_plugins.cuda import driver
from caffe_bridge_plugins.cuda.bench import Bench
from caffe_bridge_plugins.operations.launch import ITEM_SIZES, Buffers, Launch


class WrongResult(Exception):
    """A wrong result is never timed."""


@dataclass(frozen=True)
class Result:
    case: Case
    kernel: str
    seconds: float
    copy_bytes_per_second: float
    pytorch_seconds: float | None
    loop_seconds: float | None

    @property
    def bytes_per_second(self) -> float:
        return self.case.bytes_moved / self.seconds

    @property
    def share_of_copy(self) -> float:
        return self.bytes_per_second / self.copy_bytes_per_second

    @property
    def missed(self) -> list[str]:
        """The targets that it did not reach."""
        reached = {
            "copy": self.case.target is None or self.share_of_copy >= self.case.target,
            "PyTorch": self.pytorch_seconds is None or self.seconds <= self.pytorch_seconds,
            "loop": self.loop_seconds is None or self.loop_seconds >= LOOP_TARGET * self.seconds,
        }
        return [name for name, is_reached in reached.items() if not is_reached]


@functools.lru_cache(maxsize=4)
def _values(count: int, dtype: str, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(count, np.float32).astype(dtype)


def _check_and_time(bench: Bench, case: Case, launches: list[Launch], out: int, expected: Array) -> float:
    bench.launcher.run(launches, bench.stream)
    if not case.is_right(bench.download(out, expected.shape, case.dtype), expected):
        raise WrongResult(f"{launches[-1].kernel.name} gave a wrong result for {case.work}, {case.label}")
    return bench.time_as_graph(lambda: bench.launcher.run(launches, bench.stream))


def _time_loop(bench: Bench, case: Case, inputs: tuple[int, ...], expected: Array) -> float:
    bench.launcher.load(loop.KERNELS, loop.cubin)
    y, dx, scalar = (bench.allocate(4 * count) for count in (expected.size, expected.size, 1))
    forward = loop.forward(case.shape, inputs[0], y, scalar)
    if case.work == "l2norm":
        return _check_and_time(bench, case, forward, y, expected)
    bench.launcher.run(forward, bench.stream)
    return _check_and_time(bench, case, loop.backward(case.shape, inputs[0], y, inputs[1], dx, scalar), dx, expected)


def _copy_speed(bench: Bench, source: int, size: int) -> float:
    """Bytes read and written per second. The driver may copy differently within a graph, so the faster way counts."""
    copy = functools.partial(driver.call, "cuMemcpyDtoDAsync", bench.allocate(size), source, size, bench.stream)
    return 2 * size / min(bench.time_eagerly(copy), bench.time_as_graph(copy))


def measure(case: Case, device: int, repeats: int, rounds: int) -> Result:
    """Call this inside the device's primary context."""
    operation, shapes = case.operation, case.input_shapes
    inputs = [_values(math.prod(shape), case.dtype, seed).reshape(shape) for seed, shape in enumerate(shapes)]
    expected = case.expected(inputs)
    with contextlib.ExitStack() as resources:
        bench = Bench(resources, repeats, rounds)
        out = bench.allocate(expected.size * ITEM_SIZES[case.dtype])
        buffers = Buffers(tuple(map(bench.upload, inputs)), out, bench.allocate(operation.workspace_bytes(shapes)))
        launches = operation.launches(shapes, case.dtype, buffers, bench.launcher.shared_limit)
        bench.launcher.load(launch.kernel for launch in launches)
        return Result(
            case,
            launches[0].kernel.name,
            _check_and_time(bench, case, launches, out, expected),
            _copy_speed(bench, buffers.inputs[0], inputs[0].nbytes),
            pytorch.seconds(bench, case, inputs, device),
            _time_loop(bench, case, buffers.inputs, expected) if case.against_loop else None,
        )
