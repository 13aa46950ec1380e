"""Odd folders, pipes and permissions."""

import json
import os
import stat
import subprocess
import sys

import pytest

from caffe_bridge.support import limits
from tests.nets import DIGITS

PICTURE = DIGITS[0].parent / "pictures/three.png"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("largest_file", [limits.ONNX_BYTES, 20_000])
def test_a_folder_with_a_latin_1_name(largest_file, here, cli, monkeypatch):
    monkeypatch.setattr(limits, "ONNX_BYTES", largest_file)
    folder = here / os.fsdecode(b"mod\xe8les")
    folder.mkdir()
    files = [folder / path.name for path in (*DIGITS, PICTURE)]
    for copy, path in zip(files, (*DIGITS, PICTURE)):
        copy.write_bytes(path.read_bytes())
    *net, picture = files
    model = folder / "digits.onnx"
    for arguments in (
        ["convert", *net, "--to", "left_embedding", "-o", model],
        ["verify", *net, "--onnx", model, "--input", picture, "--report", folder / "report.html"],
        ["verify", *net, "--onnx", model],
        ["run", model, "--input", picture, "-o", folder / "out.json"],
        ["evaluate", model, model, "--input", folder, "--report", folder / "accuracy.html"],
        ["package", model, "-o", folder / "repository"],
    ):
        result = cli(*arguments)
        assert result.status == 0, result.err


def test_a_loop_of_links_as_the_output(here, cli):
    (here / "loop").symlink_to("loop")
    for output in ("loop", "loop/net.onnx"):
        result = cli("convert", *DIGITS, "-o", output)
        assert result.status == 2 and "cannot be written" in result.err
    cli("convert", *DIGITS, "-o", "net.onnx")
    assert cli("package", "net.onnx", "-o", "loop").status == 2


def test_an_overwritten_file_keeps_its_mode(here, cli):
    (here / "net.onnx").touch(0o600)
    assert cli("convert", *DIGITS, "-o", "net.onnx").status == 0
    assert stat.S_IMODE((here / "net.onnx").stat().st_mode) == 0o600


@pytest.mark.parametrize(("more", "status"), [([], 0), (["--rtol", "0", "--atol", "0"], 1)])
def test_a_closed_pipe_leaves_the_exit_status_alone(more, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "caffe_bridge", "verify", *DIGITS, *more]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert result.returncode == status and "Error" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["inspect", "none"],
        ["verify", "none"],
        ["verify", *DIGITS, "--seed", "x"],
        ["run", "none", "--time"],
        ["evaluate"],
    ],
)
def test_json_is_printed_on_bad_input_too(arguments, here, cli):
    result = cli(*arguments, "--json")
    assert result.status == 2 and json.loads(result.out)["problems"][0] in result.err
