"""Our declarations of TensorRT's binary interface, against NVIDIA's headers wherever those are installed.

TENSORRT_INCLUDE names the folders that hold NvInfer.h, with colons between them.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.native.hosting import NATIVE, STRICT

NAMED = [Path(folder) for folder in os.environ.get("TENSORRT_INCLUDE", "").split(os.pathsep) if folder]
INSTALLED = [header.parent for pattern in ("NvInfer.h", "*/NvInfer.h") for header in Path("/usr/include").glob(pattern)]
FOLDERS = NAMED or INSTALLED

pytestmark = pytest.mark.skipif(not FOLDERS, reason="NVIDIA's headers are not installed; see TENSORRT_INCLUDE")


def compare(ours, theirs, scratch):
    # All that NVIDIA's headers need of the CUDA toolkit.
    (scratch / "cuda_runtime_api.h").write_text(
        "using cudaStream_t = struct Stream*; using cudaEvent_t = struct Event*;"
    )
    (scratch / "tensorrt_abi.hpp").write_text(ours)
    source = Path(__file__).with_name("abi_check.cpp")
    flags = ["-std=c++17", *STRICT, "-Wno-invalid-offsetof", "-Wno-deprecated-declarations"]
    subprocess.run(["g++", *flags, "-isystem", theirs, "-I", scratch, source, "-o", scratch / "check"], check=True)
    return subprocess.run([scratch / "check"], capture_output=True, text=True)


@pytest.mark.parametrize("folder", FOLDERS, ids=str)
def test_our_declarations_match(folder, tmp_path):
    done = compare((NATIVE / "tensorrt_abi.hpp").read_text(), folder, tmp_path)
    assert done.returncode == 0, done.stdout


def test_a_difference_is_seen(tmp_path):
    ours = (NATIVE / "tensorrt_abi.hpp").read_text()
    swapped = ours.replace("timing_cache_id", "@").replace("metadata", "timing_cache_id").replace("@", "metadata")
    done = compare(swapped.replace("least, most, usual", "least, usual, most"), FOLDERS[0], tmp_path)
    assert done.returncode == 1
    assert "getTimingCacheID" in done.stdout and "offsetof(ours::TensorRange, most)" in done.stdout
