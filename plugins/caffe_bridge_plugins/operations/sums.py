"""L2Norm and Reduction, forward and backward: the operations that sum over some axes."""

import enum
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from caffe_bridge_plugins.errors import require
from caffe_bridge_plugins.operations.base import Arithmetic, Numbers, Operation, Size, require_float32, show
from caffe_bridge_plugins.operations.geometry import WORKSPACE_BYTES, Extent, Pass, SumTactic, choose, variants
from caffe_bridge_plugins.operations.launch import ITEM_SIZES, Buffers, Kernel, Launch, Shape, alignment_of

OPERATIONS = {"SUM": 1, "ASUM": 2, "SUMSQ": 3, "MEAN": 4}

# struct Work of passes.cuh.
_WORK = struct.Struct("<4Q3q4f4i")


class _Phase(enum.IntEnum):
    """A row that is split among blocks takes two launches. The same numbers are in passes.cuh."""

    WHOLE = 0
    SUM_PARTS = 1
    FINISH_PARTS = 2


def _launches(
    work: Pass,
    dtype: str,
    extent: Extent,
    buffers: Buffers,
    shared_limit: int,
    *,
    guards: tuple[float, float, float] = (0, 0, 0),
    scale: float = 1,
    operation: int = 0,
) -> list[Launch]:
    x, dy = (*buffers.inputs, 0)[:2]
    # Reduction's result and its gradient have one value a row, so their alignment does not matter.
    wide = {Pass.REDUCTION: (x,), Pass.REDUCTION_BACKWARD: (x, buffers.output)}.get(work, (x, dy, buffers.output))
    geometry = choose(work, dtype, extent, alignment_of(*wide), shared_limit)

    def launch(phase: _Phase, blocks_per_row: int) -> Launch:
        arguments = _WORK.pack(
            *(x, dy, buffers.output, buffers.workspace),
            *(extent.outer, extent.width, extent.inner),
            *(*guards, scale),
            *(operation, phase, geometry.parts, blocks_per_row),
        )
        blocks = geometry.blocks // geometry.parts * blocks_per_row
        return Launch(geometry.kernel, blocks, geometry.threads, geometry.shared_bytes, arguments)

    if geometry.parts == 1 or work is Pass.REDUCTION_BACKWARD:
        return [launch(_Phase.WHOLE, geometry.parts)]
    finishers = 1 if work is Pass.REDUCTION else geometry.parts
    return [launch(_Phase.SUM_PARTS, geometry.parts), launch(_Phase.FINISH_PARTS, finishers)]


@dataclass(frozen=True)
class L2Norm(Operation):
    """y = x / (sqrt(max(S + epsilon, floor)) + offset), where S is the sum of squares over `axes`."""

    axes: tuple[int, ...]
    epsilon: float
    floor: float
    offset: float

    dtypes = tuple(ITEM_SIZES)
    all_tactics = SumTactic
    work: ClassVar[Pass] = Pass.L2NORM

    @classmethod
    def variants(cls) -> list[Kernel]:
        return variants(cls.work)

    def __post_init__(self) -> None:
        is_run = all(later == earlier + 1 for earlier, later in zip(self.axes, self.axes[1:]))
        require(is_run and min(self.axes, default=0) >= 0, f"axes must be consecutive, from 0 up, not {self.axes}")
        for name in ("epsilon", "floor", "offset"):
            require_float32(name, getattr(self, name))

    def output_shape(self, shapes: Sequence[Sequence[Size]], sizes: Arithmetic[Size]) -> tuple[Size, ...]:
        rank = len(shapes[0])
        require(max(self.axes, default=-1) < rank, f"axes {self.axes} are out of range for an input of rank {rank}")
        return tuple(shapes[0])

    def workspace_bytes(self, shapes: Sequence[Shape]) -> int:
        return WORKSPACE_BYTES

    def _plan(
        self, shapes: Sequence[Shape], dtype: str, buffers: Buffers, shared_limit: int, tactic: int
    ) -> list[Launch]:
        shape = shapes[0]
        if 0 in shape:
            return []
        start = self.axes[0] if self.axes else len(shape)
        stop = start + len(self.axes)
        extent = Extent(math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:]))
        guards = (self.epsilon, self.floor, self.offset)
        return _launches(self.work, dtype, extent, buffers, shared_limit, guards=guards)


@dataclass(frozen=True)
class L2NormBackward(L2Norm):
    """dx from x and dy."""

    input_count = 2
    work = Pass.L2NORM_BACKWARD

    def check_sizes(self, shapes: Sequence[Shape]) -> None:
        super().check_sizes(shapes)
        require(shapes[1] == shapes[0], f"dy must have the shape of x, {show(shapes[0])}, not {show(shapes[1])}")


@dataclass(frozen=True)
class Reduction(Operation):
    """coeff times the SUM, ASUM, SUMSQ or MEAN over `axis` and every later axis, which are dropped."""

    operation: int
    axis: int
    coeff: float

    dtypes = tuple(ITEM_SIZES)
    all_tactics = SumTactic
    work: ClassVar[Pass] = Pass.REDUCTION

    @classmethod
    def variants(cls) -> list[Kernel]:
        return variants(cls.work)

    def __post_init__(self) -> None:
        require(self.operation in OPERATIONS.values(), f"operation must be one of {OPERATIONS}, not {self.operation}")
        require(self.axis >= 0, f"axis must be 0 or more, not {self.axis}")
        require_float32("coeff", self.coeff)

    def output_shape(self, shapes: Sequence[Sequence[Size]], sizes: Arithmetic[Size]) -> tuple[Size, ...]:
        require(self.axis < len(shapes[0]), f"axis {self.axis} is out of range for an input of rank {len(shapes[0])}")
        return tuple(shapes[0])[: self.axis]

    def workspace_bytes(self, shapes: Sequence[Shape]) -> int:
        return WORKSPACE_BYTES

    def _plan(
        self, shapes: Sequence[Shape], dtype: str, buffers: Buffers, shared_limit: int, tactic: int
    ) -> list[Launch]:
        if 0 in self.output_shape(shapes, Numbers()):
            return []
        extent = Extent(math.prod(shapes[0][: self.axis]), math.prod(shapes[0][self.axis :]))
        scale = self.coeff
        if self.operation == OPERATIONS["MEAN"]:
            scale = scale / extent.width if extent.width else math.nan
        return _launches(self.work, dtype, extent, buffers, shared_limit, scale=scale, operation=self.operation)


@dataclass(frozen=True)
class ReductionBackward(Reduction):
    """dx from x and dy: coeff * dy times 1, sign(x), 2x or 1 / count."""

    input_count = 2
    work = Pass.REDUCTION_BACKWARD

    def output_shape(self, shapes: Sequence[Sequence[Size]], sizes: Arithmetic[Size]) -> tuple[Size, ...]:
        return tuple(shapes[0])

    def check_sizes(self, shapes: Sequence[Shape]) -> None:
        reduced = super().output_shape(shapes, Numbers())
        require(shapes[1] == reduced, f"dy must have the shape of the result, {show(reduced)}, not {show(shapes[1])}")

    def workspace_bytes(self, shapes: Sequence[Shape]) -> int:
        return 0
