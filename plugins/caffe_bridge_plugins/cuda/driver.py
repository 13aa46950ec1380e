"""The CUDA driver: whether there is a GPU, and its contexts and streams. Nothing is loaded until it is used."""

import contextlib
import ctypes
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from caffe_bridge_plugins.errors import PluginError, install_hint

_NO_DEVICE, _STUB_LIBRARY = 100, 34
_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _SHARED_MEMORY_OPT_IN = 75, 76, 97


# Finding a GPU and entering its context go through ctypes: building an engine needs them, and needs no cuda-bindings.
@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _error_name(status: int) -> str:
    name = ctypes.c_char_p()
    _library().cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {status}"


def _call_library(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise PluginError(f"{function} failed with {_error_name(status)}")


def _ask_int(function: str, *arguments: object) -> int:
    answer = ctypes.c_int()
    _call_library(function, ctypes.byref(answer), *arguments)
    return answer.value


def gpu_problem(device: int = 0) -> str | None:
    """Why that GPU cannot be used, as a clause; None if it can."""
    try:
        status = _library().cuInit(0)
    except OSError:
        return "no NVIDIA driver was found"
    if status == _STUB_LIBRARY:
        return "no NVIDIA driver was found, only the CUDA toolkit's stub of one"
    if status not in (0, _NO_DEVICE):
        return f"the NVIDIA driver did not start ({_error_name(status)})"
    count = 0 if status else _ask_int("cuDeviceGetCount")
    if count == 0:
        return "the NVIDIA driver found no GPU"
    if not 0 <= device < count:
        return f"there is no GPU {device}, only {'GPU 0' if count == 1 else f'GPUs 0 to {count - 1}'}"
    return None


def require_gpu(device: int = 0) -> None:
    if problem := gpu_problem(device):
        raise PluginError(f"this needs a GPU, but {problem}")


def _handle(device: int) -> int:
    require_gpu(device)
    return _ask_int("cuDeviceGet", device)


def architecture(device: int) -> int:
    """The compute capability as NVRTC names it: 90 for sm_90."""
    handle = _handle(device)
    major, minor = (_ask_int("cuDeviceGetAttribute", part, handle) for part in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
    return 10 * major + minor


def shared_limit(device: int) -> int:
    """The most bytes of shared memory that one block may ask for."""
    return _ask_int("cuDeviceGetAttribute", _SHARED_MEMORY_OPT_IN, _handle(device))


def describe(device: int) -> str:
    handle = _handle(device)
    name = ctypes.create_string_buffer(256)
    _call_library("cuDeviceGetName", name, len(name), handle)
    return f"{name.value.decode()} (sm_{architecture(device)})"


def current_context() -> int:
    """This thread's context, or 0."""
    context = ctypes.c_void_p()
    _call_library("cuCtxGetCurrent", ctypes.byref(context))
    return context.value or 0


def current_device() -> int:
    return _ask_int("cuCtxGetDevice")


@contextlib.contextmanager
def entered(context: int) -> Iterator[None]:
    """Make a context current in this thread for a while."""
    if context == current_context():
        yield
        return
    _call_library("cuCtxPushCurrent_v2", ctypes.c_void_p(context))
    try:
        yield
    finally:
        _library().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


@contextlib.contextmanager
def primary_context(device: int) -> Iterator[None]:
    """Enter the context that TensorRT and the CUDA runtime use on a GPU."""
    handle = _handle(device)
    context = ctypes.c_void_p()
    _call_library("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    try:
        with entered(context.value or 0):
            yield
    finally:
        _library().cuDevicePrimaryCtxRelease_v2(handle)


@functools.cache
def bindings(part: str = "driver") -> Any:
    """A module of cuda-bindings."""
    try:
        return importlib.import_module(f"cuda.bindings.{part}")
    except ImportError as error:
        raise PluginError(f"running a kernel needs cuda-bindings and NVRTC; {install_hint('nvrtc')}") from error


def call(function: str, *arguments: object) -> Any:
    """Call the driver through cuda-bindings, and return the result if there is one."""
    status, *results = getattr(bindings(), function)(*arguments)
    if int(status):
        raise PluginError(f"{function} failed with {_error_name(int(status))}")
    return results[0] if results else None


def device_of(address: int) -> int:
    return int(
        call("cuPointerGetAttribute", bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    )


@contextlib.contextmanager
def scratch(size: int, stream: int) -> Iterator[int]:
    """Memory for the work that the block puts on a stream. It is allocated and freed in that stream's order."""
    if not size:
        yield 0
        return
    address = call("cuMemAllocAsync", size, stream)
    try:
        yield int(address)
    finally:
        bindings().cuMemFreeAsync(address, stream)


def _wait_for(earlier: int, later: int) -> None:
    event = call("cuEventCreate", int(bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", later, event, 0)
    finally:
        bindings().cuEventDestroy(event)


@contextlib.contextmanager
def ordered_with(others: Iterable[int], stream: int) -> Iterator[None]:
    """Order the work that the block puts on `stream` after the other streams' past work and before their next."""
    distinct = set(others) - {stream}
    for other in distinct:
        _wait_for(other, stream)
    yield
    for other in distinct:
        _wait_for(stream, other)
