"""These tests replace the process's CUDA driver, so they run in a process of their own: `make test-bindings`."""

from pathlib import Path

import pytest

from caffe_bridge_plugins.cuda import driver
from tests.driver.double import Double
from tests.plugins.emulation import BUILD


@pytest.fixture(scope="session")
def loaded_double(request):
    if any(Path(__file__).parent not in item.path.parents for item in request.session.items):
        pytest.skip("the test-double driver needs a process of its own; run `make test-bindings`")
    double = Double(for_pycuda=False)
    assert driver.describe(0) == "Test double 0 (sm_90)", "a real driver was loaded first"
    with pytest.MonkeyPatch.context() as patch:
        # Each process would otherwise compile the same kernels again.
        patch.setenv("CAFFE_BRIDGE_CACHE", str(BUILD / "kernels"))
        yield double


@pytest.fixture(autouse=True)
def double(loaded_double):
    """Every test must leave nothing allocated and no context current."""
    before = loaded_double.live_objects
    loaded_double.take_calls()
    yield loaded_double
    loaded_double.recover()
    assert (loaded_double.live_objects, loaded_double.context_depth) == (before, 0)
