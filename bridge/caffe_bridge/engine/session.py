"""What building and running share: TensorRT's messages and the plugins' errors, in our own form."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from caffe_bridge.support.errors import BridgeError
from caffe_bridge_plugins import PluginError
from caffe_bridge_plugins.tensorrt.runtimes import Runtime


@contextlib.contextmanager
def plugin_errors() -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise BridgeError(str(error)) from error


@functools.cache
def _logger(runtime: Runtime) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    trt = runtime.module

    def log(self: Any, severity: Any, message: str) -> None:
        # With no driver, RTX adds "cudaError 35" to every real error.
        if int(severity) <= int(trt.ILogger.ERROR) and "cudaError 35" not in message:
            self.errors.append(" ".join(message.split()))

    logger = type("Logger", (trt.ILogger,), {"log": log})()
    logger.errors = []
    return logger


class Messages:
    """The errors that TensorRT logs from now on."""

    def __init__(self, runtime: Runtime) -> None:
        self.logger = _logger(runtime)
        self.errors: list[str] = self.logger.errors
        self.errors.clear()

    def first(self) -> str:
        """The end of a sentence. The first error is the cause, and later ones follow from it."""
        return f" (TensorRT says: {self.errors[0][:500]})" if self.errors else ""
