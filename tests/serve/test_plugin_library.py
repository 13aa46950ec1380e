"""`package --plugin-library`. Packaging loads neither the engine nor the library, so the library is a stand-in."""

import os

import pytest

from caffe_bridge import BridgeError, package
from caffe_bridge_plugins.native import label
from tests.triton import nets

pytestmark = pytest.mark.rtx


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "ours.so"
    path.write_bytes(b"\x7fELF".ljust(64, b"\0") + label.text([87, 89]).encode() + b"\0")
    return path


@pytest.fixture
def engine(tmp_path):
    return nets.as_standard_tensorrt(nets.EMBEDDER.engine(tmp_path, plugins="all"))


def test_an_engine_with_plugins_goes_to_tensorrt_with_a_copy_of_the_library(engine, library, repository, notes):
    for version in (1, 2):
        result = package(engine, output=repository, plugin_library=library)
        assert (result.backend, result.version, result.max_batch_size) == ("tensorrt", version, 16)
        folder = repository / f"net/{version}"
        assert result.plugin_library == folder / "libcaffe_bridge_plugins.so"
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
            "model.plan": engine.read_bytes(),
            "libcaffe_bridge_plugins.so": library.read_bytes(),
        }
    assert "has kernels for sm_87, sm_89" in notes.text


def test_the_command_prints_the_servers_option(engine, library, cli, here):
    result = cli("package", engine, "-o", "my models", "--plugin-library", library)
    assert f"'--backend-config=tensorrt,plugins={here}/my models/net/1/libcaffe_bridge_plugins.so'" in result.out


def test_folders_whose_names_are_not_utf8(library, cli, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    engine = nets.as_standard_tensorrt(nets.EMBEDDER.engine(tmp_path / "made", plugins="all"))
    engine.parent.rename(folder)
    assert cli("package", folder / "net.engine", "-o", folder / "engines", "--plugin-library", library).status == 0
    assert cli("package", folder / "net.onnx", "-o", folder / "files").status == 0


def test_an_engine_without_plugins_gets_no_copy(library, tmp_path, repository):
    engine = nets.as_standard_tensorrt(nets.EMBEDDER.engine(tmp_path))
    result = package(engine, output=repository, plugin_library=library)
    assert (result.plugin_library, os.listdir(repository / "net/1")) == (None, ["model.plan"])


def test_what_the_library_cannot_help_is_refused(engine, library, model, tmp_path, repository):
    rtx_engine = nets.EMBEDDER.engine(tmp_path, "rtx", plugins="all")
    for file, options, cause in [
        (model, {}, "is an ONNX file, which needs no plugins"),
        (engine, {"backend": "python"}, "is for Triton's TensorRT backend"),
        (rtx_engine, {}, "cannot load an engine of TensorRT-RTX .*; leave out --plugin-library"),
        (engine, {"plugin_library": model}, "is not our plugin library"),
        (engine, {"plugin_library": tmp_path / "our.so"}, 'no such file; did you mean "ours.so"'),
    ]:
        with pytest.raises(BridgeError, match=cause):
            package(file, output=repository, **{"plugin_library": library, **options})
    assert not repository.exists()
