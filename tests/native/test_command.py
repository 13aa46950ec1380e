"""`plugin-library`, and what it makes."""

import os
import platform
import re
import subprocess
import sys

import pytest

import caffe_bridge
from caffe_bridge import BridgeError
from caffe_bridge_plugins.cuda import compiler
from caffe_bridge_plugins.native import architectures, build, label
from caffe_bridge_plugins.operations import plugin_kernels
from tests.driver.double import build_double
from tests.native.hosting import Host
from tests.native.test_enqueue import check_numbers
from tests.plugins.end_to_end import PLUGIN_CASES


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_it_links_to_neither_tensorrt_nor_cuda(library):
    needed = set(re.findall(r"NEEDED +([\w+-]+)\.so", output_of("objdump", "-p", library)))
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libdl",
        "libpthread",
        "libgcc_s",
        "libstdc++",
    }


def test_it_exports_only_its_entry_points(library):
    symbols = {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()}
    assert symbols == {"getCreators", "setLoggerFinder", "caffe_bridge_register_plugins"}


def test_its_label_is_read_without_loading_it(library):
    contents = library.read_bytes()
    assert label.architectures_in(contents) == (90,)
    assert label.architectures_in(contents[:-1]) is None


def test_a_library_for_several_gpus_gives_each_its_own_kernels(cli, here, monkeypatch):
    # Only the kernel that this test runs, since each takes a while to compile.
    monkeypatch.setattr(build, "plugin_kernels", lambda: [k for k in plugin_kernels() if k.name.startswith("roi_pool")])
    monkeypatch.setenv("CXXFLAGS", "-O0")
    folder = here / os.fsdecode(b"caf\xe9 plugins")
    folder.mkdir()
    result = cli("plugin-library", "-o", folder / "plugins.so", "--arch", "sm_89, 7.5", "--arch", "86")
    assert result.status == 0, result.err
    assert "for sm_75, sm_86, sm_89\n" in result.out

    host = Host(folder / "plugins.so", here)
    operation, inputs, reference = PLUGIN_CASES["ROIPooling"]
    for gpu in (75, 86, 87, 89):
        check_numbers(host.run(operation, inputs, f"architecture {gpu}"), reference(*inputs))
    assert "this GPU is sm_80" in host.run(operation, inputs, "architecture 80").log


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("orin", "'orin' is not a GPU architecture"),
        (["sm_8"], "'sm_8' is not a GPU architecture"),
        (["sm_90a"], "not a GPU architecture"),
        ("sm_90,sm_35", r"NVRTC [\d.]+ cannot compile for sm_35, only for .*sm_90"),
        ([], "no architecture is named"),
        (",", "no architecture is named"),
        (87, "architectures takes"),
    ],
)
def test_architectures_that_are_refused(names, cause, here):
    with pytest.raises(BridgeError, match=cause):
        caffe_bridge.plugin_library(output="plugins.so", architectures=names)
    assert not list(here.iterdir())


def test_by_default_it_is_for_the_gpus_at_hand():
    code = "from caffe_bridge.commands.plugin_library import _choose; print(_choose(None))"
    environment = os.environ | {"LD_LIBRARY_PATH": str(build_double())}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "(90,)\n"


@pytest.mark.parametrize(("machine", "expected"), [("x86_64", (75, 80, 90)), ("aarch64", (87, 90))])
def test_with_no_gpu_it_is_for_the_usual_ones_that_nvrtc_knows(machine, expected, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(compiler, "supported_architectures", lambda: (70, 75, 80, 86, 87, 89, 90))
    assert architectures.usual() == expected


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CXX", "no-such-compiler", "no-such-compiler was not found; install g++ or set CXX"),
        ("CXXFLAGS", "--no-such-flag", "--no-such-flag"),
        ("CXXFLAGS", "'unclosed", "cannot be split into words"),
    ],
)
def test_a_compiler_that_is_missing_or_fails_leaves_the_old_library(variable, value, cause, cli, here, monkeypatch):
    (here / "plugins.so").write_text("old")
    monkeypatch.setenv(variable, value)
    result = cli("plugin-library", "-o", "plugins.so", "--arch", "sm_90")
    assert result.status == 2 and cause in result.err
    assert {path.name: path.read_text() for path in here.iterdir()} == {"plugins.so": "old"}


def test_an_output_that_cannot_be_written_is_refused_before_compiling(here, monkeypatch):
    monkeypatch.delattr(build, "build")
    with pytest.raises(BridgeError, match="does not exist; create it first"):
        caffe_bridge.plugin_library(output="missing/plugins.so")
