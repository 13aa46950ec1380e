"""Building and loading the test-double driver, and asking it what happened."""

import ctypes
import re
import subprocess
from pathlib import Path

from benchmarks.gpu import loop
from caffe_bridge_plugins.operations import all_kernels
from tests.driver.install_pycuda import FOLDER
from tests.plugins.emulation import COMMON_FLAGS, SOURCES, build_emulator, built

INVALID_VALUE, NO_DEVICE, NOT_SUPPORTED, ILLEGAL_ADDRESS = 1, 100, 801, 700


def _functions_that_pycuda_names():
    (extension,) = FOLDER.glob("pycuda/_driver*.so")
    symbols = subprocess.run(["nm", "-D", "-u", extension], capture_output=True, text=True, check=True).stdout
    return set(re.findall(r" (cu[A-Z]\w+)", symbols))


def build_double(for_pycuda=False):
    """The folder that holds the double, as libcuda.so.1."""
    emulator = build_emulator([*all_kernels(), *loop.KERNELS], {loop.SOURCE.name: loop.SOURCE.read_text()})
    source = Path(__file__).with_name("libcuda.cpp").read_text()
    # pycuda imports only if every function that it names exists.
    needed = _functions_that_pycuda_names() if for_pycuda else set()
    missing = needed - set(re.findall(r"^int (cu\w+)\(", source, re.MULTILINE))
    files = {
        "libcuda.cpp": source,
        "runtime.h": (SOURCES / "runtime.h").read_text(),
        "missing.cpp": "".join(f'extern "C" int {name}() {{ return {NOT_SUPPORTED}; }}\n' for name in sorted(missing)),
    }
    objects = [str(emulator / name) for name in ("kernels.o", "runtime.o")]
    link = ["-shared", "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "-ldl"]
    return built("driver", files, [["g++", *COMMON_FLAGS, "libcuda.cpp", "missing.cpp", *objects, *link]])


class Double:
    """Once it is loaded, whatever in this process opens libcuda.so.1 gets it."""

    def __init__(self, for_pycuda=True):
        self.folder = build_double(for_pycuda)
        self._library = ctypes.CDLL(str(self.folder / "libcuda.so.1"))
        self._library.double_take_calls.restype = ctypes.c_char_p

    def take_calls(self):
        """The driver calls since the last time, each a list of words that starts with the function."""
        return [line.split() for line in self._library.double_take_calls().decode().splitlines() if line]

    def take_launches(self):
        """For each launch, its stream and the library that made it."""
        libraries = {"packed": "pycuda", "pointers": "cuda-bindings"}
        return [(int(call[2]), libraries[call[3]]) for call in self.take_calls() if call[0] == "cuLaunchKernel"]

    def fail(self, function, status):
        self._library.double_fail(function.encode(), status)

    def set_capability(self, major, minor):
        """Until `recover`."""
        self._library.double_set_capability(major, minor)

    def set_driver_version(self, version):
        """Until `recover`. CUDA 12.2 is 12020."""
        self._library.double_set_driver_version(version)

    def recover(self):
        self._library.double_recover()

    @property
    def live_objects(self):
        """Allocations on the device and pinned on the host, streams and events."""
        return self._library.double_live_objects()

    @property
    def context_depth(self):
        return self._library.double_context_depth()
