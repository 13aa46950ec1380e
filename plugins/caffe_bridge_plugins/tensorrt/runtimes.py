"""Standard TensorRT 10.3 to 11 and TensorRT-RTX behind one interface. Their differences live here alone."""

import functools
import importlib
import importlib.util
import platform
import re
import sys
from dataclasses import dataclass
from typing import Any

from caffe_bridge_plugins.cuda import driver
from caffe_bridge_plugins.errors import PluginError, install_hint, require
from caffe_bridge_plugins.tensorrt import soname


@dataclass(frozen=True)
class _Product:
    title: str
    module_name: str
    oldest: tuple[int, int]


# In order of preference. TensorRT-RTX before 1.7 rejects plugin nodes.
_PRODUCTS = {
    "tensorrt": _Product("TensorRT", "tensorrt", (10, 3)),
    "rtx": _Product("TensorRT-RTX", "tensorrt_rtx", (1, 7)),
}


@dataclass(frozen=True)
class Runtime:
    name: str
    title: str
    version: str
    module: Any

    @property
    def builds_without_gpu(self) -> bool:
        return self.name == "rtx"

    @property
    def network_flags(self) -> int:
        """Strong typing, so that the precision is the ONNX graph's. Where it is the only mode, it may have no flag."""
        flag = getattr(self.module.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        return 0 if flag is None else 1 << int(flag)

    def target(self, config: Any, device: int | None) -> str:
        """Aim a builder config at a GPU, and describe what the engine will be for.

        A build for one GPU is for the current one, so it belongs inside `driver.primary_context(device)`.
        """
        if device is None and self.builds_without_gpu:
            return "RTX GPUs of compute capability 8.0, 8.6, 8.9, 12.0 and later"
        description = driver.describe(device or 0)
        if self.name == "rtx":
            config.num_compute_capabilities = 1
            accepted = config.set_compute_capability(self.module.ComputeCapability.CURRENT, 0)
            require(accepted, f"{self.title} cannot build for {description}; use standard TensorRT")
        return description


def imported() -> list[str]:
    """The runtimes that this process has already imported."""
    return [name for name, product in _PRODUCTS.items() if sys.modules.get(product.module_name)]


def installed() -> list[str]:
    return [name for name, product in _PRODUCTS.items() if importlib.util.find_spec(product.module_name)]


def load(name: str | None = None) -> Runtime:
    """The runtime of that name; by default standard TensorRT if it is installed, else TensorRT-RTX."""
    if name is None:
        names = installed()
        require(names, f"TensorRT is not installed; {install_hint('tensorrt')}, or with [rtx] to build with no GPU")
        name = names[0]
    require(name in _PRODUCTS, f'there is no runtime "{name}"; use "tensorrt" or "rtx"')
    return _load(name)


def check_version(name: str, version: str) -> None:
    product = _PRODUCTS[name]
    require(
        tuple(map(int, re.findall(r"\d+", version)[:2])) >= product.oldest,
        f"{product.title} {version} is too old, as {product.oldest[0]}.{product.oldest[1]} or later is needed; "
        f"{install_hint(name)}",
    )


@functools.cache
def _load(name: str) -> Runtime:
    product = _PRODUCTS[name]
    try:
        module = importlib.import_module(product.module_name)
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == product.module_name
        cause = "is not installed" if is_absent else f"cannot be loaded ({error})"
        raise PluginError(f"{product.title} {cause}; {install_hint(name)}") from error
    check_version(name, module.__version__)
    if name == "rtx" and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        _name_rtx_library()
    return Runtime(name, product.title, module.__version__, module)


def _name_rtx_library() -> None:
    """On meeting a plugin, RTX's parser opens a library name that its wheel lacks, and aborts the process."""
    try:
        soname.alias("libtensorrt_rtx.so", "libtensorrt_rtx.so.1")
    except OSError as error:
        raise PluginError(
            f"TensorRT-RTX's library cannot be given the name that its parser opens ({error}); "
            "check that /proc is mounted, or use standard TensorRT"
        ) from error
