import pytest

from tests.plugins.devices import Gpu
from tests.plugins.emulation import Emulator


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Somewhere to run kernels: it has put(), get(), run() and shared_limit."""
    with Emulator() if request.param == "emulator" else Gpu() as chosen:
        yield chosen


@pytest.fixture
def emulator():
    with Emulator() as chosen:
        yield chosen
