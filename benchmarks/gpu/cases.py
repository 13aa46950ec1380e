"""What is measured, what it should reach, and what its result must be."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caffe_bridge_plugins.cuda.bench import Array
from caffe_bridge_plugins.operations import Operation
from caffe_bridge_plugins.operations.base import show
from caffe_bridge_plugins.operations.launch import ITEM_SIZES, Shape
from caffe_bridge_plugins.operations.sums import OPERATIONS, L2Norm, L2NormBackward, Reduction, ReductionBackward

PASSES = ("l2norm", "l2norm_backward", "reduction", "reduction_backward")
LOOP_TARGET = 100
BACKWARD_COEFF = 0.5
_SAMPLE = (512, 38, 38)
_WIDTHS = (128, 512, 1024, 2048, 4096, 8192, 16384, 32768)
_SWEPT_WIDTHS = (128, 1024, 8192, 32768)
# Embeddings, SSD's normalised features, and many channels with few columns. These are too small to fill a GPU.
_MODEL_SHAPES = ((1, 512), (32, 128), (8, 25088), (1, 512, 38, 38), (1, 2048, 7, 7), (1, 65536, 8))


class WrongResult(Exception):
    """A wrong result is never timed."""


@functools.lru_cache(maxsize=4)
def _values(count: int, dtype: str, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(count, np.float32).astype(dtype)


@dataclass(frozen=True)
class Case:
    """One pass over a tensor, summed along axis 1. Reduction is SUMSQ, which reads x going back too."""

    label: str
    work: str
    dtype: str
    shape: Shape
    target: float | None = None
    """The share of the copy's speed to reach."""
    reads: int = 1
    """How often the inputs cannot help being read."""
    against_loop: bool = False

    @property
    def name(self) -> str:
        return f"{self.work} {self.dtype} {self.label}"

    @property
    def operation(self) -> Operation:
        return {
            "l2norm": L2Norm((1,), 0, 0, 0),
            "l2norm_backward": L2NormBackward((1,), 0, 0, 0),
            # A mean keeps a long row's result within float16.
            "reduction": Reduction(OPERATIONS["SUMSQ"], 1, 1 / self.shape[1]),
            "reduction_backward": ReductionBackward(OPERATIONS["SUMSQ"], 1, BACKWARD_COEFF),
        }[self.work]

    @property
    def input_shapes(self) -> list[Shape]:
        gradients = {"l2norm_backward": [self.shape], "reduction_backward": [self.shape[:1]]}
        return [self.shape, *gradients.get(self.work, [])]

    @property
    def bytes_moved(self) -> int:
        written = self.shape[:1] if self.work == "reduction" else self.shape
        return (self.reads * sum(map(math.prod, self.input_shapes)) + math.prod(written)) * ITEM_SIZES[self.dtype]

    def inputs(self) -> list[Array]:
        shapes = enumerate(self.input_shapes)
        return [_values(math.prod(shape), self.dtype, seed).reshape(shape) for seed, shape in shapes]

    def expected(self, inputs: list[Array]) -> Array:
        """The formulas in float32, since a float64 reference of tensors this large would take most of the time."""
        x = inputs[0].astype(np.float32)
        dy = inputs[-1].astype(np.float32)
        if self.work == "reduction_backward":
            return np.asarray(2 * BACKWARD_COEFF * x * dy[:, None])
        squares = (x * x).sum(axis=1, keepdims=True, dtype=np.float64)
        if self.work == "reduction":
            return np.asarray(squares[:, 0] / self.shape[1])
        inverse = (squares**-0.5).astype(np.float32)
        if self.work == "l2norm":
            return np.asarray(x * inverse)
        along_x = ((x * dy).sum(axis=1, keepdims=True, dtype=np.float64) / squares).astype(np.float32)
        return np.asarray((dy - x * along_x) * inverse)

    def is_right(self, actual: Array, expected: Array) -> bool:
        limits = np.finfo(self.dtype)
        slack = 1e-5 * float(np.abs(expected).max()) + float(limits.smallest_subnormal)
        return bool((np.abs(actual - expected) <= float(limits.eps) * np.abs(expected) + slack).all())


def standard_cases(size: int, widths: Sequence[int] = _WIDTHS) -> list[Case]:
    """The cases of the targets, for tensors of about `size` bytes."""
    cases = []
    for work in PASSES:
        is_norm = work.startswith("l2norm")
        for dtype, item_size in ITEM_SIZES.items():
            count = size // item_size
            for width in widths:
                shape = (max(count // width, 1), width)
                cases.append(Case(f"rows of {width:,}", work, dtype, shape, 0.85 if width < 1024 else 0.9))
            if is_norm:
                samples = max(count // math.prod(_SAMPLE), 1)
                cases.append(Case("512x38x38 across channels", work, dtype, (samples, *_SAMPLE), 0.8))
            cases.append(Case("one row", work, dtype, (1, size // 4), 0.85, reads=2 if is_norm else 1))
        if is_norm:
            cases.append(Case("256x512", work, "float32", (256, 512), against_loop=True))
    return cases


def sweep_cases(size: int) -> list[Case]:
    """Some of the standard cases, and the small shapes that models give L2Norm."""
    in_models = [Case(show(shape), "l2norm", dtype, shape) for dtype in ITEM_SIZES for shape in _MODEL_SHAPES]
    return [*standard_cases(size, _SWEPT_WIDTHS), *in_models]
