"""A stream on a GPU, with memory and a stopwatch."""

import contextlib
import statistics
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.gpu.cases import Array
from caffe_bridge_plugins.cuda import driver, launcher
from caffe_bridge_plugins.operations.launch import Shape


class Bench:
    """Made inside a CUDA context. What it allocates is freed when `resources` closes."""

    def __init__(self, resources: contextlib.ExitStack, repeats: int, rounds: int) -> None:
        self._resources, self._repeats, self._rounds = resources, repeats, rounds
        self.launcher = launcher.current()
        self.stream = int(self._own("cuStreamCreate", "cuStreamDestroy", 0))
        self._start, self._end = (self._own("cuEventCreate", "cuEventDestroy", 0) for _ in range(2))

    def _own(self, create: str, destroy: str, *arguments: object) -> int:
        handle = driver.call(create, *arguments)
        self._resources.callback(driver.call, destroy, handle)
        return int(handle)

    def allocate(self, size: int) -> int:
        """Memory full of NaN, so that a value left unwritten fails its check."""
        address = self._own("cuMemAlloc", "cuMemFree", max(size, 1))
        driver.call("cuMemsetD8Async", address, 0xFF, size, self.stream)
        return address

    def upload(self, array: Array) -> int:
        address = self._own("cuMemAlloc", "cuMemFree", array.nbytes)
        driver.call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
        return address

    def download(self, address: int, shape: Shape, dtype: str) -> Array:
        array = np.empty(shape, dtype)
        driver.call("cuStreamSynchronize", self.stream)
        driver.call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
        return array

    def _median_seconds(self, batch: Callable[[], object]) -> float:
        times = []
        for _ in range(1 + self._rounds):
            driver.call("cuEventRecord", self._start, self.stream)
            batch()
            driver.call("cuEventRecord", self._end, self.stream)
            driver.call("cuEventSynchronize", self._end)
            times.append(float(driver.call("cuEventElapsedTime", self._start, self._end)) / 1000 / self._repeats)
        # The first round is the warm-up.
        return statistics.median(times[1:])

    def time_eagerly(self, work: Callable[[], object]) -> float:
        """Seconds for one call of `work`, which puts its work on this stream."""
        return self._median_seconds(lambda: [work() for _ in range(self._repeats)])

    def time_as_graph(self, work: Callable[[], object]) -> float:
        """The same, replayed from a CUDA graph, so that Python's time is left out."""
        with captured(self.stream, lambda: [work() for _ in range(self._repeats)]) as replay:
            return self._median_seconds(replay)


@contextlib.contextmanager
def captured(stream: int, work: Callable[[], object]) -> Iterator[Callable[[], object]]:
    """A function that replays on the stream what `work` would have put there."""
    driver.call("cuStreamBeginCapture", stream, driver.bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        work()
    finally:
        graph = driver.call("cuStreamEndCapture", stream)
    with contextlib.ExitStack() as resources:
        resources.callback(driver.call, "cuGraphDestroy", graph)
        runnable = driver.call("cuGraphInstantiate", graph, 0)
        resources.callback(driver.call, "cuGraphExecDestroy", runnable)
        yield lambda: driver.call("cuGraphLaunch", runnable, stream)
