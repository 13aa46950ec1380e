"""The real runtimes, and running foreign.py in a process that has one of them."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.bindings import install

NAMES = [pytest.param("rtx", marks=pytest.mark.rtx), *install.RUNTIMES]


@dataclass(frozen=True)
class Outcome:
    """What each step returned, the errors that TensorRT's logger received, and standard error."""

    results: list
    errors: list[str]
    stderr: str


def library_of(runtime):
    if runtime == "rtx":
        return Path(importlib.util.find_spec("tensorrt_rtx_libs").origin).with_name("libtensorrt_rtx.so.1")
    return install.runtime_library(runtime)


def run_foreign(runtime, folder, *steps, **variables):
    if runtime == "rtx":
        module = "tensorrt_rtx"
        # Its parser opens a name that its wheel lacks.
        alias = folder / "libtensorrt_rtx.so"
        if not alias.exists():
            alias.symlink_to(library_of(runtime))
        variables["LD_LIBRARY_PATH"] = str(folder)
    else:
        module = "tensorrt_lean_bindings"
        variables["PYTHONPATH"] = str(install.bindings_folder(runtime))
    command = [sys.executable, Path(__file__).with_name("foreign.py"), module, library_of(runtime), *steps]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    return Outcome(**json.loads(done.stdout), stderr=done.stderr)
