"""A TensorRT engine on the GPU, with pycuda's context, stream and buffers. This has not run on a GPU."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

import caffe_bridge_plugins
from caffe_bridge.artifacts.engine_record import EngineRecord
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.engine import session
from caffe_bridge.runners.base import Feeds, Runner
from caffe_bridge.runners.device import Device
from caffe_bridge.support.errors import BridgeError, quoted
from caffe_bridge_plugins.cuda import driver


class EngineRunner(Runner):
    runtime: Any
    engine: Any
    context: Any

    def __init__(self, path: Path, record: EngineRecord, device: int = 0) -> None:
        self.path, self.record, self.inputs = path, record, record.inputs
        if problem := driver.gpu_problem(device):
            raise BridgeError(f"{path}: an engine runs only on an NVIDIA GPU, and {problem}.")
        with contextlib.ExitStack() as stack, session.plugin_errors():
            runtime = record.matching_runtime(path)
            self.title = f"{runtime.title} {runtime.version}"
            self.messages = session.Messages(runtime)
            self.device = stack.enter_context(Device(device))
            stack.callback(self._release)
            if record.plugins:
                caffe_bridge_plugins.register(runtime.name)
            self.runtime = runtime.module.Runtime(self.messages.logger)
            self.engine = self.runtime.deserialize_cuda_engine(path.read_bytes())
            if self.engine is None:
                raise self._failure(record.why_it_may_not_load(self.title, driver.describe(device)))
            self.context = self.engine.create_execution_context()
            if self.context is None:
                raise self._failure("TensorRT cannot make a context for it; the GPU may lack memory")
            self._stack = stack.pop_all()

    def _release(self) -> None:
        """TensorRT's objects must go, last made first, while the CUDA context is still there."""
        with self.device.current():
            self.context = None
            self.engine = None
            self.runtime = None

    def _failure(self, cause: str) -> BridgeError:
        return BridgeError(f"{self.path}: {cause}{self.messages.first()}")

    def run(self, feeds: Feeds) -> dict[str, Array]:
        self.record.check_profile({name: array.shape for name, array in feeds.items()}, self.path)
        self.messages.errors.clear()
        with self.device.current():
            return self._execute(feeds)

    def _execute(self, feeds: Feeds) -> dict[str, Array]:
        for name, array in feeds.items():
            if not self.context.set_input_shape(name, array.shape):
                raise self._failure(f"TensorRT refuses the shape {show(array.shape)} for {quoted(name)}")
            self.context.set_tensor_address(name, self.device.upload(name, array))
        for port in self.record.outputs:
            shape = tuple(self.context.get_tensor_shape(port.name))
            if min(shape, default=0) < 0:
                raise self._failure(f"the shape of {quoted(port.name)} does not follow from these inputs' shapes")
            self.context.set_tensor_address(port.name, self.device.reserve(port.name, shape, np.dtype(port.dtype)))
        if not self.context.execute_async_v3(self.device.stream_handle) or self.messages.errors:
            raise self._failure("TensorRT failed to run it")
        for port in self.record.outputs:
            self.device.download(port.name)
        return self.device.finish()

    def close(self) -> None:
        self._stack.close()
