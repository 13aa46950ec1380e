"""A stand-in for the one part of TensorRT that cannot run here: a loaded engine.

TensorRT-RTX really builds the engine. Loading it then gives a context that evaluates the graph it was built from, in
device memory of the driver's double: standard ops through onnx.reference, and plugin nodes through the real plugins.
"""

import ctypes
from dataclasses import replace

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from caffe_bridge.engine import builder
from caffe_bridge_plugins.cuda import driver
from caffe_bridge_plugins.operations import PLUGINS, fields
from tests.plugins.devices import Gpu
from tests.plugins.end_to_end import Execution
from tests.plugins.trt_tools import registered


class Context:
    """An IExecutionContext. `settings` lists each call that would make TensorRT prepare its plugins again."""

    def __init__(self, trt, model):
        self._evaluator = ReferenceEvaluator(model, new_ops=[_plugin_op(trt, kind) for kind in PLUGINS])
        self._dtypes = {
            value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in model.graph.input
        }
        self._shapes = {}
        self._addresses = {}
        self.settings = []

    def set_input_shape(self, name, shape):
        self.settings.append(("shape", name))
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        self.settings.append(("address", name))
        self._addresses[name] = address
        return True

    def get_tensor_shape(self, name):
        zeros = {each: np.zeros(shape, self._dtypes[each]) for each, shape in self._shapes.items()}
        with np.errstate(all="ignore"):
            return self._evaluator.run([name], zeros)[0].shape

    def execute_async_v3(self, stream):
        driver.call("cuStreamSynchronize", stream)
        feeds = {name: np.empty(shape, self._dtypes[name]) for name, shape in self._shapes.items()}
        for name, array in feeds.items():
            driver.call("cuMemcpyDtoH", array.ctypes.data, self._addresses[name], array.nbytes)
        for name, array in zip(self._evaluator.output_names, self._evaluator.run(None, feeds)):
            contents = ctypes.create_string_buffer(array.tobytes())
            driver.call("cuMemcpyHtoD", self._addresses[name], ctypes.addressof(contents), array.nbytes)
        return True


def _plugin_op(trt, kind):
    def run(self, *inputs, **attributes):
        operation = fields.decode(kind, {name: np.array(value) for name, value in attributes.items()})
        with Gpu() as gpu:
            execution = Execution(trt, gpu, operation, inputs, reference=lambda *_: None)
            execution.enqueue()
            return (execution.result(),)

    return type(kind.__name__, (OpRun,), {"op_domain": "caffe_bridge", "_run": run})


def stand_in(monkeypatch):
    """From now on, an engine that is built can be loaded and run."""
    trt = registered("rtx").module
    models = {}
    build = builder.build

    def build_with_no_gpu(file, runtime, settings):
        built = build(file, runtime, replace(settings, device=None))
        models[built.plan] = file.model
        return built

    class Engine:
        def __init__(self, model):
            self.create_execution_context = lambda: Context(trt, model)

    class Runtime:
        def __init__(self, logger):
            self.deserialize_cuda_engine = lambda plan: Engine(models[plan])

    monkeypatch.setattr(builder, "build", build_with_no_gpu)
    monkeypatch.setattr(trt, "Runtime", Runtime)
