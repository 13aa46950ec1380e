"""These tests replace the process's CUDA driver, so they run in a process of their own: `make test-pycuda`."""

import gc
import sys
from pathlib import Path

import pytest

from caffe_bridge_plugins.cuda import driver, pycuda_launcher
from tests.driver.double import Double
from tests.driver.install_pycuda import FOLDER


@pytest.fixture(scope="session")
def loaded_double(request, tmp_path_factory):
    if any(Path(__file__).parent not in item.path.parents for item in request.session.items):
        pytest.skip("the test-double driver needs a process of its own; run `make test-pycuda`")
    if not FOLDER.exists():
        pytest.fail("pycuda has not been built; run `python tests/driver/install_pycuda.py`", pytrace=False)
    sys.path.insert(0, str(FOLDER))
    double = Double()
    assert driver.describe(0) == "Test double 0 (sm_90)", "a real driver was loaded first"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAFFE_BRIDGE_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield double


@pytest.fixture(autouse=True)
def double(loaded_double):
    """Every test must leave nothing allocated and no context current."""
    before = loaded_double.live_objects
    loaded_double.take_calls()
    yield loaded_double
    loaded_double.recover()
    gc.collect()
    assert (loaded_double.live_objects, loaded_double.context_depth) == (before, 0)


@pytest.fixture
def cuda(double):
    """pycuda.driver, inside the primary context of GPU 0."""
    import pycuda.driver

    with pycuda_launcher.primary_context(0):
        yield pycuda.driver
        pycuda.driver.Context.synchronize()
