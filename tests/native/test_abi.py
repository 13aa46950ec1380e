"""Our declarations of TensorRT's binary interface, against NVIDIA's headers wherever those are installed.

TENSORRT_INCLUDE names the folders that hold NvInfer.h, with colons between them.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.native.hosting import NATIVE, STRICT
from tests.nets import ROOT

NAMED = [Path(folder) for folder in os.environ.get("TENSORRT_INCLUDE", "").split(os.pathsep) if folder]
INSTALLED = [header.parent for pattern in ("NvInfer.h", "*/NvInfer.h") for header in Path("/usr/include").glob(pattern)]
FOLDERS = NAMED or INSTALLED

pytestmark = pytest.mark.skipif(not FOLDERS, reason="NVIDIA's headers are not installed; see TENSORRT_INCLUDE")


# All that NVIDIA's headers and the program in the docs need of the CUDA toolkit.
CUDA_RUNTIME = """
#pragma once
#include <cstddef>
using cudaStream_t = struct Stream*;
using cudaEvent_t = struct Event*;
enum cudaError_t { cudaSuccess };
extern const cudaStream_t cudaStreamPerThread;
cudaError_t cudaSetDevice(int);
cudaError_t cudaMalloc(void**, size_t);
cudaError_t cudaMemset(void*, int, size_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
"""


def compile_with(headers, scratch, *arguments):
    (scratch / "cuda_runtime_api.h").write_text(CUDA_RUNTIME)
    flags = ["-std=c++17", *STRICT, "-Wno-invalid-offsetof", "-Wno-deprecated-declarations"]
    subprocess.run(["g++", *flags, "-isystem", headers, "-I", scratch, *arguments], check=True)


def compare(ours, theirs, scratch):
    (scratch / "tensorrt_abi.hpp").write_text(ours)
    compile_with(theirs, scratch, Path(__file__).with_name("abi_check.cpp"), "-o", scratch / "check")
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


@pytest.mark.parametrize("folder", FOLDERS, ids=str)
def test_the_program_in_the_docs_compiles(folder, tmp_path):
    [program] = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/native.md").read_text(), re.DOTALL)
    (tmp_path / "run.cpp").write_text(program)
    compile_with(folder, tmp_path, "-fsyntax-only", tmp_path / "run.cpp")
