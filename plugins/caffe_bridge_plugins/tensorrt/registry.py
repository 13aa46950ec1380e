"""Making the plugins known to TensorRT."""

import threading

from caffe_bridge_plugins.errors import require
from caffe_bridge_plugins.identity import NAMESPACE
from caffe_bridge_plugins.operations import PLUGINS
from caffe_bridge_plugins.tensorrt import runtimes

# TensorRT's registry does not own its creators.
_creators: dict[tuple[str, str], object] = {}
_registering = threading.Lock()


def register(runtime: str | None = None) -> None:
    """Register every plugin, before parsing an ONNX file or loading an engine. Calling it again does nothing.

    Args:
        runtime: "tensorrt" or "rtx". By default it is whichever of them the process has already imported; failing
            that, standard TensorRT if it is installed, else TensorRT-RTX.

    Raises:
        PluginError: The runtime is missing or too old, or already has plugins of our names, as it does once the
            native plugin library is loaded.
    """
    names = [runtime] if runtime else runtimes.imported()
    chosen = [runtimes.load(name) for name in names] if names else [runtimes.load()]
    with _registering:
        for each in chosen:
            _register(each)


def _register(runtime: runtimes.Runtime) -> None:
    # Imported here because it loads NumPy.
    from caffe_bridge_plugins.tensorrt.adapter import creator_class

    for kind in PLUGINS:
        key = (runtime.name, kind.__name__)
        if key not in _creators:
            creator = creator_class(runtime.module)(kind)
            require(
                runtime.module.get_plugin_registry().register_creator(creator, NAMESPACE),
                f"{runtime.title} already has another plugin named {NAMESPACE}::{kind.__name__}; "
                "use either the native plugin library or register(), not both",
            )
            _creators[key] = creator
