"""`run`, and `run --time`."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from caffe_bridge.artifacts.kinds import kind_of
from caffe_bridge.commands.convert import option_files
from caffe_bridge.core.options import Options
from caffe_bridge.core.ports import Port
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs import arrays, feeds
from caffe_bridge.inputs.feeds import Inputs
from caffe_bridge.runners.base import Runner
from caffe_bridge.support import files, progress
from caffe_bridge.support.errors import BridgeError
from caffe_bridge.support.files import PathLike

_WARM_UP = (3, 0.3)
_TIMED = (20, 3.0)
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Latency:
    """Wall-clock time of whole calls, with the copies to and from a GPU."""

    runner: str
    runs: int
    median_ms: float
    p99_ms: float


def _runner(model: PathLike, weights: PathLike | None, options: Options | None, device: int) -> Runner:
    path, kind = Path(model), kind_of(Path(model))
    if kind == "caffe":
        from caffe_bridge.load import loader
        from caffe_bridge.runners.reference import ReferenceRunner

        if options and options.precision != "fp32":
            raise BridgeError("the reference runs in fp32; to run in half precision, convert first")
        return ReferenceRunner(loader.load(loader.Sources.of(model, weights), options or Options()).net)
    if weights is not None or options not in (None, Options()):
        raise BridgeError(f"{path}: already holds its weights and options; give those only with a prototxt")
    if kind == "onnx":
        from caffe_bridge.artifacts import onnx_file
        from caffe_bridge.runners.ort import OrtRunner

        return OrtRunner(onnx_file.read(path))

    from caffe_bridge.artifacts.engine_record import EngineRecord
    from caffe_bridge.runners.tensorrt import EngineRunner

    return EngineRunner(path, EngineRecord.of(path), device)


class Model:
    """A prototxt, an ONNX file or an engine, loaded once to run many times. Leaving a `with` block frees it."""

    def __init__(
        self, model: PathLike, weights: PathLike | None = None, *, options: Options | None = None, device: int = 0
    ) -> None:
        self._path = Path(model)
        self._runner: Runner | None = _runner(model, weights, options, device)
        self.inputs: tuple[Port, ...] = self._runner.inputs

    def run(self, inputs: Inputs) -> dict[str, Array]:
        if self._runner is None:
            raise BridgeError(f"{self._path}: has been closed; run it inside the `with` block")
        return self._runner.run(feeds.read(inputs, self.inputs).values)

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run(
    model: PathLike,
    weights: PathLike | None = None,
    *,
    inputs: Inputs,
    output: PathLike | None = None,
    options: Options | None = None,
    device: int = 0,
) -> dict[str, Array]:
    """Run a prototxt in the NumPy reference, an ONNX file in onnxruntime, or an engine in TensorRT."""
    if output is not None:
        files.check_output(
            Path(output), [model, f"{model}.json", weights, *feeds.paths(inputs), *option_files(options or Options())]
        )
    with Model(model, weights, options=options, device=device) as loaded:
        outputs = loaded.run(inputs)
    if output is not None:
        arrays.write(Path(output), outputs)
    return outputs


def measure_latency(
    model: PathLike,
    weights: PathLike | None = None,
    *,
    inputs: Inputs | None = None,
    options: Options | None = None,
    device: int = 0,
) -> Latency:
    """Time a model after a warm-up. With no inputs it gets seeded ones."""
    with _runner(model, weights, options, device) as runner, progress.task("Timing"):
        ports = runner.inputs
        given = (
            feeds.seeded(ports, {port.name: port.example for port in ports}, 0)
            if inputs is None
            else feeds.read(inputs, ports)
        )

        def timed(least_runs: int, least_seconds: float) -> list[float]:
            seconds: list[float] = []
            while len(seconds) < least_runs or (sum(seconds) < least_seconds and len(seconds) < _MOST_RUNS):
                start = time.perf_counter()
                runner.run(given.values)
                seconds.append(time.perf_counter() - start)
            return seconds

        shown = progress.wanted.set(False)
        try:
            timed(*_WARM_UP)
            seconds = timed(*_TIMED)
        finally:
            progress.wanted.reset(shown)
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    return Latency(runner.title, len(seconds), float(median), float(slow))
