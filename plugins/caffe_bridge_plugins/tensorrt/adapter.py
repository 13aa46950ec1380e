"""TensorRT's IPluginV3 and its creator, around any operation."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from caffe_bridge_plugins.cuda import driver, launcher
from caffe_bridge_plugins.errors import PluginError, require
from caffe_bridge_plugins.identity import NAMESPACE, VERSION
from caffe_bridge_plugins.operations import Operation, fields
from caffe_bridge_plugins.operations.launch import Buffers, Shape


class _Expressions:
    """Shape arithmetic on TensorRT's dimension expressions."""

    def __init__(self, trt: Any, builder: Any) -> None:
        self._operations = trt.DimensionOperation
        self._builder = builder

    def constant(self, number: int) -> Any:
        return self._builder.constant(number)

    def product(self, first: Any, second: Any) -> Any:
        return self._builder.operation(self._operations.PROD, first, second)

    def least(self, first: Any, second: Any) -> Any:
        return self._builder.operation(self._operations.MIN, first, second)


@contextlib.contextmanager
def _named(kind: type[Operation]) -> Iterator[None]:
    """TensorRT logs a plugin's exception without saying whose it was."""
    try:
        yield
    except PluginError as error:
        raise PluginError(f"{NAMESPACE}::{kind.__name__}: {error}") from error


def _sizes(dims: Any) -> tuple[Any, ...]:
    # Not all of TensorRT's dimension classes end an iteration.
    return tuple(dims[axis] for axis in range(len(dims)))


def _shapes(descriptions: Sequence[Any]) -> list[Shape]:
    return [_sizes(description.dims) for description in descriptions]


@functools.cache
def creator_class(trt: Any) -> Any:
    """The creator class for a TensorRT module. Each runtime has base classes of its own, hence a factory."""
    data_types = {"float32": trt.float32, "float16": trt.float16, "int32": trt.int32}
    field_types = {"float32": trt.PluginFieldType.FLOAT32, "int32": trt.PluginFieldType.INT32}

    def dtype_of(data_type: Any) -> str:
        return next((name for name, known in data_types.items() if known == data_type), str(data_type))

    class Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):  # type: ignore[misc]
        def __init__(self, operation: Operation, kernels: launcher.Launcher | None = None) -> None:
            trt.IPluginV3.__init__(self)
            trt.IPluginV3OneCore.__init__(self)
            trt.IPluginV3OneBuild.__init__(self)
            trt.IPluginV3OneRuntime.__init__(self)
            self.plugin_name = type(operation).__name__
            self.plugin_namespace = NAMESPACE
            self.plugin_version = VERSION
            self.num_outputs = 1
            self.operation = operation
            self._launcher = kernels
            # A collection only points at its fields, and they at their arrays, so all three are kept.
            self._arrays = fields.encode(operation)
            self._fields = [
                trt.PluginField(name, array, field_types[array.dtype.name]) for name, array in self._arrays.items()
            ]
            self._collection = trt.PluginFieldCollection(self._fields)

        def get_capability_interface(self, capability: Any) -> "Plugin":
            return self

        def clone(self) -> "Plugin":
            return Plugin(self.operation, self._launcher)

        def get_fields_to_serialize(self) -> Any:
            return self._collection

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            operation, given = self.operation, [dtype_of(data_type) for data_type in input_types]
            with _named(type(operation)):
                require(
                    any(given == [dtype] * operation.input_count for dtype in operation.dtypes),
                    f"it takes {operation.input_count} input(s) of {' or '.join(operation.dtypes)}, not {given}",
                )
            return [data_types[operation.output_dtype(given[0])]]

        def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], builder: Any) -> list[Any]:
            with _named(type(self.operation)):
                sizes = self.operation.output_shape([_sizes(dims) for dims in inputs], _Expressions(trt, builder))
            shape = trt.DimsExprs(len(sizes))
            for axis, size in enumerate(sizes):
                shape[axis] = size
            return [shape]

        def supports_format_combination(self, position: int, tensors: Sequence[Any], input_count: int) -> bool:
            dtype, tensor = dtype_of(tensors[0].desc.type), tensors[position].desc
            wanted = dtype if position < input_count else self.operation.output_dtype(dtype)
            is_linear = tensor.format == trt.TensorFormat.LINEAR
            return is_linear and dtype in self.operation.dtypes and dtype_of(tensor.type) == wanted

        def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            with _named(type(self.operation)):
                self.operation.check_sizes(_shapes([tensor.desc for tensor in inputs]))

        def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
            return self.operation.workspace_bytes([_sizes(tensor.max) for tensor in inputs])

        def set_tactic(self, tactic: int) -> None:
            """There is only one, but the bindings fail the call if this method is missing."""

        def attach_to_context(self, resources: Any) -> "Plugin":
            """Remember the CUDA context now: the thread that runs the engine later may have none current."""
            has_context = driver.gpu_problem() is None and driver.current_context()
            return Plugin(self.operation, launcher.current() if has_context else None)

        def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            shapes = _shapes(inputs)
            with _named(type(self.operation)):
                self.operation.check_sizes(shapes)
                if self._launcher is None:
                    driver.require_gpu()
                    self._launcher = launcher.current()
                limit = self._launcher.shared_limit
                self._launcher.load(self.operation.kernels(shapes, dtype_of(inputs[0].type), limit))

        def enqueue(
            self,
            input_descriptions: Sequence[Any],
            output_descriptions: Sequence[Any],
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            shapes, dtype = _shapes(input_descriptions), dtype_of(input_descriptions[0].type)
            buffers = Buffers(tuple(map(int, inputs)), int(outputs[0]), int(workspace))
            with _named(type(self.operation)):
                if self._launcher is None:
                    raise PluginError("enqueue was called before on_shape_change")
                launches = self.operation.launches(shapes, dtype, buffers, self._launcher.shared_limit)
                self._launcher.run(launches, int(stream))

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
        def __init__(self, kind: type[Operation]) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name = kind.__name__
            self.plugin_namespace = NAMESPACE
            self.plugin_version = VERSION
            self._kind = kind
            self._fields = [
                trt.PluginField(name, np.empty(0, dtype), field_types[dtype])
                for name, dtype in fields.declared(kind).items()
            ]
            self.field_names = trt.PluginFieldCollection(self._fields)

        def create_plugin(self, name: str, collection: Any, phase: Any) -> Plugin:
            with _named(self._kind):
                return Plugin(fields.decode(self._kind, {field.name: field.data for field in collection}))

    return Creator
