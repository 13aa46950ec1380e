"""These tests replace the process's CUDA driver, so they run in a process of their own: `make test-bindings`."""

from pathlib import Path

import pytest

from tests.driver import fixtures
from tests.plugins.emulation import BUILD


@pytest.fixture(scope="session")
def loaded_double(request):
    fixtures.skip_unless_alone(request, Path(__file__).parent, "test-bindings")
    # The cache is shared, since each process would otherwise compile the same kernels again.
    with fixtures.loaded(BUILD / "kernels", for_pycuda=False) as double:
        yield double


@pytest.fixture(autouse=True)
def double(loaded_double):
    with fixtures.left_clean(loaded_double):
        yield loaded_double
