"""Preprocessing stays in nvinfer. This refuses a second one in the ONNX file, and holds nvinfer's against the net."""

import math
import re
from pathlib import Path

from caffe_bridge.core.options import Options
from caffe_bridge.core.ports import Port
from caffe_bridge.serve.deepstream.edits import Edits
from caffe_bridge.serve.deepstream.settings import Settings
from caffe_bridge.support.errors import counted

_GREY = 2
# nvinfer reads four words and then bytes, so it takes no comment in the header.
_PPM_HEADER = re.compile(rb"\s*P[36]\s+(\d{1,9})\s+(\d{1,9})\s+\S+\s")


def refusals(options: Options) -> list[str]:
    """A message for each option that would preprocess in the ONNX file what nvinfer has preprocessed already."""
    keys_by_flag = {
        "--mean": (bool(options.mean), "offsets or mean-file"),
        "--scale": (bool(options.scale), "net-scale-factor"),
        "--swap-rb": (options.swap_rb, "model-color-format"),
        "--layout": (options.layout != "nchw", "network-input-order"),
        "--input-type": (options.input_type != "float32", "net-scale-factor"),
    }
    return [
        f"{flag}: nvinfer already preprocesses each picture, as {keys} says, and it must not be done twice; "
        "leave out the option"
        for flag, (is_given, keys) in keys_by_flag.items()
        if is_given
    ]


def check(picture: Port, mean_file: Path | None, settings: Settings, edits: Edits) -> None:
    """Warn of whatever would stop nvinfer from feeding this input."""
    if edits.config.flag("input-tensor-from-meta"):
        return
    if len(picture.shape) != 4:
        edits.warn("proto-file", f"nvinfer will not start, since the net's first input, {picture}, is not a picture")
        return
    if settings.is_channels_last:
        height, width, channels = picture.example[1:]
    else:
        channels, height, width = picture.example[1:]
    fed_channels = 1 if edits.config.integer("model-color-format", 0, (0, 1, _GREY)) == _GREY else 3
    if fed_channels != channels:
        edits.warn(
            "model-color-format",
            f"nvinfer will not start, since this gives {counted(fed_channels, 'channel')} and the net takes {channels}",
        )
    if mean_file and not _is_mean_of(mean_file, width, height, channels):
        edits.warn(
            "mean-file",
            f"nvinfer will not start unless {mean_file} is a binary PPM, {width} wide and {height} high, "
            "with no comment in its header; save it so, or use offsets in its place",
        )


def _is_mean_of(path: Path, width: int, height: int, channels: int) -> bool:
    with path.open("rb") as file:
        header = _PPM_HEADER.match(file.read(256))
    if header is None or (int(header[1]), int(header[2])) != (width, height):
        return False
    return header.end() + math.prod((width, height, channels)) <= path.stat().st_size
