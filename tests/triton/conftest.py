import pytest

from tests.triton.install_server import FOLDER


@pytest.fixture(scope="session", autouse=True)
def installed():
    if not FOLDER.exists():
        pytest.fail("Triton is not installed; run `make test-triton`, or `python tests/triton/install_server.py`")
