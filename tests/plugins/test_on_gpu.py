"""The public functions and the plugins' `enqueue` on a real GPU. tests/driver runs the same on a test double."""

import importlib

import pytest

import caffe_bridge
from caffe_bridge_plugins.cuda import pycuda_launcher
from tests.plugins.devices import Gpu
from tests.plugins.end_to_end import FUNCTION_CASES, PLUGIN_CASES, Execution, check_capture, check_the_four_functions
from tests.plugins.trt_tools import registered

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("shape", "dtype"), FUNCTION_CASES, ids=str)
def test_the_four_functions(request, shape, dtype):
    is_required = request.config.getoption("--require-gpu")
    cuda = (importlib.import_module if is_required else pytest.importorskip)("pycuda.driver")
    with pycuda_launcher.primary_context(0):
        stream = cuda.Stream()
        for choice in (None, stream, stream.handle):
            check_the_four_functions(shape, dtype, choice)


@pytest.mark.parametrize("name", PLUGIN_CASES)
def test_enqueue_inside_a_cuda_graph(name):
    with Gpu() as gpu:
        check_capture(Execution(registered().module, gpu, *PLUGIN_CASES[name]))


def test_doctor_finds_no_problem():
    diagnosis = caffe_bridge.doctor()
    assert diagnosis.kernels and not diagnosis.problems
