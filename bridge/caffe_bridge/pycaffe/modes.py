"""pycaffe's mode and device, which belong to the thread that sets them, as in Caffe."""

import threading

from caffe_bridge.live.net import OpenFile, in_onnxruntime
from caffe_bridge.support import errors


class _Mode(threading.local):
    wants_gpu = False
    device = 0


_mode = _Mode()


def back_end() -> OpenFile:
    if not _mode.wants_gpu:
        return in_onnxruntime

    from caffe_bridge.commands.cached_engines import on_gpu_if_possible

    return on_gpu_if_possible(_mode.device)


def set_mode_cpu() -> None:
    """Run nets in onnxruntime, as at the start."""
    _mode.wants_gpu = False


def set_mode_gpu() -> None:
    """Run nets through cached TensorRT engines. With no GPU, warn once and stay on the CPU."""
    _mode.wants_gpu = True
    back_end()


def set_device(device: int) -> None:
    """Choose the GPU that `set_mode_gpu` uses."""
    _mode.device = int(device)


def set_random_seed(seed: int) -> None:
    """Nothing is random in inference, so this changes nothing."""


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Messages go to the logger `caffe_bridge`, which needs no setting up."""


def log(message: str) -> None:
    errors.log.info("%s", message)
