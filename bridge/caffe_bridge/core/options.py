"""How a net is read and converted. Each field is the command-line option of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from caffe_bridge.support.errors import BridgeError, listed, quoted, suggestion
from caffe_bridge.support.files import PathLike

Dynamic = Literal["batch", "spatial", "all"]
L2Over = Literal["sample", "channels"]
Layout = Literal["nchw", "nhwc"]
InputType = Literal["float32", "uint8"]
Precision = Literal["fp32", "fp16", "int8"]
Detections = Literal["caffe", "batched", "deepstream"]

_CHOICES = {
    "dynamic": (None, *get_args(Dynamic)),
    "l2_over": (None, *get_args(L2Over)),
    "layout": get_args(Layout),
    "input_type": get_args(InputType),
    "precision": get_args(Precision),
    "detections": get_args(Detections),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """See docs/commands.md. In `input_shapes`, a string names an axis that may vary."""

    input_shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    from_blobs: Sequence[str] = ()
    to_blobs: Sequence[str] = ()
    stages: Sequence[str] = ()
    level: int = 0
    l2_over: L2Over | None = None
    random_weights: bool = False
    custom_layers: PathLike | None = None

    dynamic: Dynamic | None = None
    mean: Sequence[float] | PathLike = ()
    scale: Sequence[float] = ()
    swap_rb: bool = False
    layout: Layout = "nchw"
    input_type: InputType = "float32"
    precision: Precision = "fp32"
    keep_fp32: Sequence[str] = ()
    detections: Detections = "caffe"
    standard_ops: bool = False
    unpin_batch: bool = False
    l2_normalize: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice("--" + name.replace("_", "-"), getattr(self, name), choices)
        for name in ("from_blobs", "to_blobs", "stages", "keep_fp32", "l2_normalize"):
            names = getattr(self, name)
            object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(dict.fromkeys(names)))
        for name in ("mean", "scale"):
            values = getattr(self, name)
            if not isinstance(values, str) and not hasattr(values, "__fspath__"):
                numbers = values if hasattr(values, "__len__") else [values]
                object.__setattr__(self, name, tuple(map(float, numbers)))
        shapes = {name: _checked_shape(name, shape) for name, shape in self.input_shapes.items()}
        object.__setattr__(self, "input_shapes", shapes)
        if self.keep_fp32 and self.precision != "fp16":
            raise BridgeError("--keep-fp32 means nothing without --precision fp16; add that, or leave it out")


def _checked_shape(name: str, shape: Sequence[int | str]) -> tuple[int | str, ...]:
    if not all(size.isidentifier() if isinstance(size, str) else size > 0 for size in shape):
        raise BridgeError(f"--input-shape of {quoted(name)}: each size is a number above 0, or a letter if it varies")
    return tuple(size if isinstance(size, str) else int(size) for size in shape)


def check_choice(option: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        words = [choice for choice in choices if choice is not None]
        raise BridgeError(
            f"{option} is one of {listed(words)}, not {quoted(str(value))}{suggestion(str(value), words)}"
        )
