"""What a converted file says of itself, as JSON in its metadata. See docs/formats.md."""

import base64
import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from caffe_bridge.core.options import Options
from caffe_bridge.core.ports import Port
from caffe_bridge.core.weights import Array
from caffe_bridge.support.errors import BridgeError

KEY = "caffe_bridge"
FORMAT = 2


@dataclass(frozen=True)
class Record:
    """`blobs` maps a blob's key to the ONNX value that holds it, and `evidence` a choosing layer's top to several."""

    prototxt: str
    weights: str | None
    options: Options
    mean: Array | None
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    blobs: dict[str, str]
    evidence: dict[str, list[str | None]]
    half_blobs: list[str]
    independent_samples: bool
    format: int = FORMAT

    @property
    def has_output_kinds(self) -> bool:
        return self.format >= 2

    def dumps(self) -> str:
        options = {
            name: Path(value).name
            if name in ("mean", "custom_layers") and isinstance(value, str | os.PathLike)
            else value
            for name, value in dataclasses.asdict(self.options).items()
        }
        mean = None
        if self.mean is not None:
            mean = {"shape": self.mean.shape, "float32": base64.b64encode(self.mean.astype("<f4").tobytes()).decode()}
        ports = {side: [port.to_json() for port in getattr(self, side)] for side in ("inputs", "outputs")}
        return json.dumps({**vars(self), "options": options, "mean": mean, **ports}, sort_keys=True)

    @staticmethod
    def loads(text: str, source: Path) -> "Record":
        try:
            stored: dict[str, Any] = json.loads(text)
            check_format(stored["format"], FORMAT, source)
            if mean := stored["mean"]:
                stored["mean"] = np.frombuffer(base64.b64decode(mean["float32"]), "<f4").reshape(mean["shape"])
            for side in ("inputs", "outputs"):
                stored[side] = tuple(map(Port.from_json, stored[side]))
            stored["options"] = Options(**stored["options"])
            record = Record(**stored)
            # A file that the options name is never opened, so the mean has to be here.
            if isinstance(record.options.mean, str) and record.mean is None:
                raise ValueError("no mean")
            return record
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BridgeError(f"{source}: its caffe-bridge metadata is damaged; convert the model again") from error


def check_format(found: int, known: int, source: Path) -> None:
    if found > known:
        raise BridgeError(
            f"{source}: has format version {found}, and this caffe-bridge reads up to {known}; upgrade it"
        )
