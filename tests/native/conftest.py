"""The native library, built once for all these tests: `make test-native`."""

import hashlib
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import caffe_bridge
import caffe_bridge_plugins
from caffe_bridge_plugins.cuda import compiler
from tests.native.hosting import SANITIZERS, STRICT, Host
from tests.plugins.emulation import BUILD

# That of the driver's double.
ARCHITECTURE = 90


@pytest.fixture(scope="session", autouse=True)
def kept_kernels():
    with mock.patch.dict(os.environ, CAFFE_BRIDGE_CACHE=str(BUILD / "native/kernels")):
        yield


def built_library(*flags):
    """It is kept under build/ until a source changes."""
    package = Path(caffe_bridge_plugins.__file__).parent
    sources = [path.read_bytes() for path in sorted(package.rglob("*.*")) if path.suffix != ".pyc"]
    digest = hashlib.sha256(repr((sources, flags, compiler.nvrtc_version())).encode()).hexdigest()[:16]
    path = BUILD / "native" / digest / "libcaffe_bridge_plugins.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with mock.patch.dict(os.environ, CXXFLAGS=" ".join(flags)):
            caffe_bridge.plugin_library(output=path, architectures=[ARCHITECTURE])
    return path


@pytest.fixture(scope="session")
def library():
    """As users get it."""
    return built_library(*STRICT)


@pytest.fixture(scope="session")
def sanitized_library():
    return built_library(*STRICT, *SANITIZERS, "-O0")


@pytest.fixture
def second_copy(library, tmp_path):
    return Path(shutil.copy(library, tmp_path / "another.so"))


@pytest.fixture
def host(sanitized_library, tmp_path):
    return Host(sanitized_library, tmp_path)
