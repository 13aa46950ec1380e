"""The user's own layers, from a Python file that they name themselves."""

import contextlib
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from caffe_bridge import files
from caffe_bridge.errors import BridgeError
from caffe_bridge.files import PathLike
from caffe_bridge.layers import registry


@contextlib.contextmanager
def layers_from(source: PathLike | None) -> Iterator[None]:
    """Its classes are registered for the length of the block only, so one file can serve many calls."""
    with registry.scope():
        if source is not None:
            _execute(Path(source))
        yield


def _execute(path: Path) -> None:
    files.head(path)
    before = set(registry.registered())
    # Annotations are resolved through sys.modules, so the module has to stay there.
    module = sys.modules["custom_layers_of_caffe_bridge"] = types.ModuleType("custom_layers_of_caffe_bridge")
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}:{lines[-1]}" if lines else str(path)
        raise BridgeError(f"{place}: {type(error).__name__}: {error}") from error
    if before.issuperset(registry.registered()):
        raise BridgeError(f"{path}: registers no layer; put @register from caffe_bridge.layers above its class")
