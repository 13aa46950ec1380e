"""The four public functions, through real pycuda and real cuda-bindings."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import caffe_bridge_plugins as plugins
from caffe_bridge.layers.families.l2norm import l2norm
from caffe_bridge_plugins import PluginError
from caffe_bridge_plugins.cuda import driver, pycuda_launcher
from tests.driver.double import INVALID_VALUE, NO_DEVICE
from tests.plugins.devices import Gpu, assert_close, random
from tests.plugins.end_to_end import FUNCTION_CASES, check_the_four_functions

X = random((5, 37))
EXPECTED = l2norm(X.astype(np.float64))


def foreign(address, shape=X.shape, stream=None):
    """An array of some other library."""
    interface = {"shape": shape, "typestr": "<f4", "data": (address, False), "version": 3, "stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface)


def to_gpu(array):
    from pycuda import gpuarray

    return gpuarray.to_gpu(array)


@pytest.mark.parametrize(("shape", "dtype"), FUNCTION_CASES, ids=str)
def test_each_kind_of_stream(double, cuda, shape, dtype):
    stream = cuda.Stream()
    for choice, launch in [
        (None, (0, "pycuda")),
        (stream, (stream.handle, "pycuda")),
        (stream.handle, (stream.handle, "cuda-bindings")),
    ]:
        check_the_four_functions(shape, dtype, choice)
        assert set(double.take_launches()) == {launch}


def test_defaults_in_place_and_empty(cuda):
    x = to_gpu(X)
    assert_close(plugins.reduction(x).get(), np.asarray(X.sum(dtype=np.float64)), 10)
    assert plugins.l2norm(x, out=x) is x
    assert_close(x.get(), EXPECTED)
    assert plugins.l2norm(to_gpu(X[:0])).shape == (0, 37)


def test_a_second_call_neither_loads_nor_allocates_nor_waits(double, cuda):
    x, out = to_gpu(X), to_gpu(X)
    plugins.l2norm(x, out=out)
    double.take_calls()
    plugins.l2norm(x, out=out)
    calls = [call[0] for call in double.take_calls()]
    assert calls.count("cuLaunchKernel") == 1
    assert not [call for call in calls if any(word in call for word in ("Module", "Mem", "Synchronize"))]


def test_foreign_arrays_with_a_result_from_pycuda(double):
    with Gpu() as gpu:
        result = plugins.l2norm(foreign(gpu.put(X, shift=4)))
        assert double.take_launches() == [(0, "cuda-bindings")]
        assert_close(gpu.get(result.ptr, X.shape, X.dtype), EXPECTED)


def test_an_arrays_own_stream_is_honoured(double, cuda):
    producer, consumer = cuda.Stream(), cuda.Stream()
    staged, x, out = cuda.pagelocked_empty_like(X), to_gpu(np.ones_like(X)), to_gpu(np.ones_like(X))
    staged[...] = X
    cuda.memcpy_htod_async(x.ptr, staged, producer)
    plugins.l2norm(foreign(x.ptr, stream=producer.handle), out=out, stream=consumer)
    # The launch must wait for the copy above, and the copy below for the launch.
    cuda.memcpy_dtoh_async(staged, out.ptr, producer)
    producer.synchronize()
    assert_close(staged, EXPECTED)
    plugins.l2norm(foreign(x.ptr, stream=producer.handle), out=out)
    assert [stream for stream, _ in double.take_launches()] == [consumer.handle, producer.handle]


def test_work_goes_to_the_gpu_that_holds_the_arrays(cuda):
    with pycuda_launcher.primary_context(1):
        elsewhere = to_gpu(X)
    result = plugins.l2norm(elsewhere)
    assert (driver.device_of(result.ptr), driver.current_device()) == (1, 0)
    assert_close(result.get(), EXPECTED)
    with pytest.raises(PluginError, match=r"must be on one GPU, but are on GPUs \[0, 1\]"):
        plugins.l2norm(elsewhere, out=to_gpu(X))


def test_host_memory_is_refused():
    with pytest.raises(PluginError, match="x is not in a GPU's memory"):
        plugins.l2norm(foreign(X.ctypes.data))


@pytest.mark.parametrize("stream", [None, 1], ids=["pycuda", "cuda-bindings"])
def test_a_failed_launch_is_an_error(double, cuda, stream):
    double.fail("cuLaunchKernel", INVALID_VALUE)
    with pytest.raises(PluginError, match=r"kernel reduction_float32\w+ was not launched: .*INVALID_VALUE"):
        plugins.reduction(to_gpu(random(40000)), stream=stream)


def test_why_a_gpu_cannot_be_used(double):
    assert driver.gpu_problem(1) is None
    assert driver.gpu_problem(2) == "there is no GPU 2, only GPUs 0 to 1"
    double.fail("cuInit", NO_DEVICE)
    assert driver.gpu_problem() == "the NVIDIA driver found no GPU"
    double.fail("cuInit", 999)
    assert driver.gpu_problem() == "the NVIDIA driver did not start (CUDA_ERROR_UNKNOWN)"


def test_with_neither_pycuda_nor_tensorrt_and_across_contexts(double):
    script = """
import sys, types
sys.modules.update(pycuda=None, tensorrt=None, tensorrt_rtx=None, caffe_bridge=None)
import numpy as np
from caffe_bridge_plugins import PluginError, l2norm
from caffe_bridge_plugins.cuda import driver

# The context is destroyed between the turns, and its kernels with it.
for turn in range(2):
    with driver.primary_context(0):
        values, address = np.float32([[3, 4]]), int(driver.call("cuMemAlloc", 8))
        interface = {"shape": (1, 2), "typestr": "<f4", "data": (address, False)}
        x = types.SimpleNamespace(__cuda_array_interface__=interface)
        driver.call("cuMemcpyHtoD", address, values, 8)
        l2norm(x, out=x)
        driver.call("cuMemcpyDtoH", values, address, 8)
        print(values)
try:
    l2norm(x)
except PluginError as error:
    print(error)
"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(double.folder)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.startswith("[[0.6 0.8]]\n" * 2 + "allocating the result needs pycuda; pass `out`"), (
        result.stderr
    )
