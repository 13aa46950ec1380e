"""What the folders of tests that replace the process's CUDA driver share."""

import contextlib
import gc

import pytest

from caffe_bridge_plugins.cuda import driver
from tests.driver.double import Double


def skip_unless_alone(request, folder, make_target):
    if any(folder not in item.path.parents for item in request.session.items):
        pytest.skip(f"the test-double driver needs a process of its own; run `make {make_target}`")


@contextlib.contextmanager
def loaded(kernel_cache, for_pycuda):
    double = Double(for_pycuda)
    assert driver.describe(0) == "Test double 0 (sm_90)", "a real driver was loaded first"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAFFE_BRIDGE_CACHE", str(kernel_cache))
        yield double


@contextlib.contextmanager
def left_clean(double):
    """Every test must leave nothing allocated and no context current."""
    before = double.live_objects
    double.take_calls()
    yield double
    double.recover()
    if double.live_objects != before:
        # pycuda frees an array only when Python collects it.
        gc.collect()
    assert (double.live_objects, double.context_depth) == (before, 0)
