"""Allocating arrays, and loading and launching kernels, through pycuda."""

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from caffe_bridge_plugins import compiler, driver
from caffe_bridge_plugins.errors import PluginError, install_hint
from caffe_bridge_plugins.launch import Kernel, Launch, Shape


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing pycuda: if it is not loaded, the value is not one of its own."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_array(value: object) -> bool:
    return _is_instance(value, "pycuda.gpuarray", "GPUArray")


def is_stream(value: object) -> bool:
    return _is_instance(value, "pycuda.driver", "Stream")


@contextlib.contextmanager
def _pycuda(device: int) -> Iterator[Any]:
    """pycuda.driver, in a context that it knows: it keeps its own stack, and sees none that others made current."""
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        raise PluginError(f"allocating the result needs pycuda; pass `out`, or {install_hint('gpu')}") from error
    try:
        current = cuda.Context.get_current()
        if current is not None and current.handle == driver.current_context():
            yield cuda
            return
        cuda.Device(device).retain_primary_context().push()
        try:
            yield cuda
        finally:
            cuda.Context.pop()
    except cuda.Error as error:
        raise PluginError(f"pycuda failed: {error}") from error


def empty(shape: Shape, dtype: str, device: int) -> Any:
    with _pycuda(device):
        from pycuda import gpuarray

        return gpuarray.empty(shape, dtype)


def _load(kernel: Kernel, device: int) -> Any:
    import pycuda.driver as cuda

    function = cuda.module_from_buffer(compiler.cubin(kernel, driver.architecture(device))).get_function(kernel.name)
    if kernel.wants_large_shared:
        function.set_attribute(cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, driver.shared_limit(device))
    return function


@functools.cache
def _loader() -> Any:
    """`_load`, in pycuda's own cache for each context, which it empties before it gives a context up."""
    from pycuda.tools import context_dependent_memoize

    return context_dependent_memoize(_load)


def can_launch() -> bool:
    """Whether the current context is one that pycuda made current."""
    import pycuda.driver as cuda

    current = cuda.Context.get_current()
    return current is not None and current.handle == driver.current_context()


def run(launches: Iterable[Launch], stream: Any, device: int) -> None:
    """Launch on a pycuda Stream, or with None on the default stream."""
    import numpy as np

    with _pycuda(device):
        for launch in launches:
            _loader()(launch.kernel, device)(
                np.frombuffer(launch.arguments, f"V{len(launch.arguments)}")[0],
                grid=(launch.blocks, 1),
                block=(*launch.threads, 1),
                shared=launch.shared_bytes,
                # Given no stream, pycuda still does not wait.
                stream=stream,
            )
