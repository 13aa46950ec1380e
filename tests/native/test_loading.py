"""One binary in every real runtime, by loadLibrary and by a plain dlopen."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from caffe_bridge_plugins.identity import NAMESPACE, VERSION
from caffe_bridge_plugins.operations import PLUGINS, fields
from tests.native import runtimes
from tests.native.hosting import STRICT
from tests.plugins.emulation import built
from tests.plugins.end_to_end import PLUGIN_CASES

CREATORS = {kind.__name__: list(fields.declared(kind)) for kind in PLUGINS}
BAD_FIELD = f"{NAMESPACE}::ROIPooling: pooled_shape must be two positive numbers"


@pytest.fixture(params=runtimes.NAMES)
def run(request, tmp_path):
    return functools.partial(runtimes.run_foreign, request.param, tmp_path)


@pytest.mark.parametrize("way", ["load_library", "dlopen"])
def test_the_plugins_are_found_and_made(way, run, library):
    outcome = run("creators", f"{way}={library}", "creators", "create_pooling=6")
    before, _, after, plugin = outcome.results
    assert (before, after) == ({}, CREATORS)
    assert plugin == [NAMESPACE, "ROIPooling", VERSION]
    assert outcome.stderr == ""


def test_load_library_after_dlopen(run, library):
    outcome = run(f"dlopen={library}", f"load_library={library}", "creators")
    assert outcome.results[1:] == [True, CREATORS]


def test_loading_again_after_a_registry_has_unloaded_it(run, library):
    load = f"load_library={library}"
    outcome = run(load, "deregister_library", "creators", load, "deregister_library", f"dlopen={library}", "creators")
    assert (outcome.results[2], outcome.results[3], outcome.results[-1]) == ({}, True, CREATORS)


def test_the_plugins_outlive_a_dlclose(run, library):
    assert run(f"dlopen={library}", "dlclose", "create_pooling=6").results[-1]


def test_a_second_copy_leaves_the_first_in_place(run, library, second_copy):
    outcome = run(f"dlopen={library}", f"dlopen={second_copy}", "creators")
    assert (outcome.results[-1], outcome.stderr) == (CREATORS, "")


def test_a_library_loaded_before_tensorrt_says_so_and_registers_when_told(run, library):
    outcome = run("creators", f"register={library}", f"register={library}", "creators", LD_PRELOAD=str(library))
    assert outcome.results == [{}, True, True, CREATORS]
    assert "TensorRT is not loaded yet" in outcome.stderr


def test_with_no_logger_an_error_is_printed(run, library):
    outcome = run(f"dlopen={library}", "create_pooling=0")
    assert outcome.results[-1] is None
    assert BAD_FIELD in outcome.stderr


@pytest.mark.rtx
@pytest.mark.parametrize("way", ["load_library", "dlopen"])
def test_an_error_goes_to_tensorrts_logger(way, library, tmp_path):
    outcome = runtimes.run_foreign("rtx", tmp_path, "use_a_builder", f"{way}={library}", "create_pooling=0")
    assert outcome.results[-1] is None
    assert BAD_FIELD in "".join(outcome.errors)


def run_python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def stand_in(file, major, minor):
    source = Path(__file__).with_name("stand_in.cpp")
    command = ["g++", *STRICT, f"-DMAJOR={major}", f"-DMINOR={minor}", "-shared", "-fPIC", source.name, "-o", file]
    return built("stand-in", {source.name: source.read_text()}, [command]) / file


LOAD_EACH = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"


@pytest.mark.parametrize(
    ("file", "major", "minor"),
    [("libnvinfer.so.8", 8, 6), ("libnvinfer.so.12", 12, 0), ("libtensorrt_rtx.so.1", 1, 6)],
)
def test_an_unknown_version_is_left_alone(file, major, minor, library):
    done = run_python(LOAD_EACH, stand_in(file, major, minor), library)
    assert f"{file} is not TensorRT 10.3 to 11" in done.stderr
    assert done.stdout == ""


def test_an_error_goes_to_the_logger_of_tensorrt_10(host):
    operation, inputs, _ = PLUGIN_CASES["ROIPooling"]
    life = host.run(operation, inputs, f"runtime {stand_in('libnvinfer.so.10', 10, 3)}", pooled_shape=np.int32([0, 7]))
    assert life.text("logged").startswith(f"at 1: {BAD_FIELD}")


@pytest.mark.rtx
def test_the_python_plugins_stay_where_they_were_first(library):
    code = """
import ctypes, sys, tensorrt_rtx, caffe_bridge_plugins
caffe_bridge_plugins.register()
before = list(tensorrt_rtx.get_plugin_registry().all_creators)
ctypes.CDLL(sys.argv[1])
assert list(tensorrt_rtx.get_plugin_registry().all_creators) == before
"""
    assert run_python(code, library).stderr == ""
