"""These tests replace the process's CUDA driver, so they run in a process of their own: `make test-pycuda`."""

import sys
from pathlib import Path

import pytest

from caffe_bridge_plugins.cuda import pycuda_launcher
from tests.driver import fixtures
from tests.driver.install_pycuda import FOLDER


@pytest.fixture(scope="session")
def loaded_double(request, tmp_path_factory):
    fixtures.skip_unless_alone(request, Path(__file__).parent, "test-pycuda")
    if not FOLDER.exists():
        pytest.fail("pycuda has not been built; run `python tests/driver/install_pycuda.py`", pytrace=False)
    sys.path.insert(0, str(FOLDER))
    with fixtures.loaded(tmp_path_factory.mktemp("kernels"), for_pycuda=True) as double:
        yield double


@pytest.fixture(autouse=True)
def double(loaded_double):
    with fixtures.left_clean(loaded_double):
        yield loaded_double


@pytest.fixture
def cuda(double):
    """pycuda.driver, inside the primary context of GPU 0."""
    import pycuda.driver

    with pycuda_launcher.primary_context(0):
        yield pycuda.driver
        pycuda.driver.Context.synchronize()
