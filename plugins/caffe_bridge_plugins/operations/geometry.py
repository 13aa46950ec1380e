"""Which L2Norm or Reduction kernel suits a shape, and with what grid. Pure arithmetic."""

import enum
from dataclasses import dataclass

from caffe_bridge_plugins.operations.launch import (
    DEFAULT_SHARED_LIMIT,
    ITEM_SIZES,
    VECTOR_BYTES,
    Kernel,
    alignment_of,
    ceil_div,
    power_of_two_above,
)

BLOCK = 256
# With 1,024 threads each would have 64 registers, and the kernels that hold most would spill.
LARGEST_BLOCK = 512
# How many vectors of a row one thread may keep in registers.
HELD = (4, 8, 16)
# Vectors that a thread of a streamed row kernel loads before it uses any; TILE in rows.cu.
TILE = 4
# Long rows are split until there are this many blocks, which also bounds the workspace.
MOST_PARTS = 2048
WORKSPACE_BYTES = MOST_PARTS * 2 * 4
# A float for each of two sums and 32 warps; the staged input of rows.cu follows it.
WARP_SUMS_BYTES = 256
_SECTOR_BYTES, _LINE_BYTES = 32, 128


class Pass(enum.Enum):
    """What is computed. The values name the structs of passes.cuh."""

    L2NORM = "L2Norm"
    L2NORM_BACKWARD = "L2NormBackward"
    REDUCTION = "Reduction"
    REDUCTION_BACKWARD = "ReductionBackward"


class SumTactic(enum.IntEnum):
    """Engines store these numbers."""

    STANDARD = 1


@dataclass(frozen=True)
class Extent:
    """A tensor seen as [outer, width, inner], summed over `width`. With `inner` 1, it is rows."""

    outer: int
    width: int
    inner: int = 1


@dataclass(frozen=True)
class Geometry:
    kernel: Kernel
    blocks: int
    threads: tuple[int, int]
    shared_bytes: int
    parts: int = 1
    """How many blocks share each row."""


def choose(
    work: Pass, dtype: str, extent: Extent, alignment: int = VECTOR_BYTES, shared_limit: int = DEFAULT_SHARED_LIMIT
) -> Geometry:
    """The kernel and grid for a tensor that is not empty and whose addresses are multiples of `alignment`."""
    if extent.inner > 1:
        return _columns(work, dtype, extent, alignment)
    size = ITEM_SIZES[dtype]
    aligned = alignment_of(alignment, extent.width * size) == VECTOR_BYTES
    # An unaligned row may start at the last element of a 16-byte frame.
    vectors = ceil_div(extent.width * size + (0 if aligned else VECTOR_BYTES - size), VECTOR_BYTES)
    if work in (Pass.L2NORM, Pass.L2NORM_BACKWARD):
        held = next((held for held in HELD if vectors <= held * LARGEST_BLOCK), HELD[-1])
        lanes = power_of_two_above(ceil_div(vectors, held))
        shared_bytes = WARP_SUMS_BYTES + (vectors * VECTOR_BYTES if _is_staged(work, held) else 0)
        if lanes <= LARGEST_BLOCK and shared_bytes <= shared_limit:
            rows = max(BLOCK // lanes, 1)
            kernel = _held_rows_kernel(work, dtype, held, aligned)
            return Geometry(kernel, ceil_div(extent.outer, rows), (lanes, rows), shared_bytes)
    lanes = min(power_of_two_above(ceil_div(vectors, TILE)), BLOCK)
    rows = BLOCK // lanes
    # A second launch pays only where each part has two tiles or more.
    parts = max(min(vectors // (2 * BLOCK * TILE), MOST_PARTS // extent.outer), 1)
    kernel = _streamed_rows_kernel(work, dtype, aligned)
    return Geometry(kernel, ceil_div(extent.outer, rows) * parts, (lanes, rows), WARP_SUMS_BYTES, parts)


def _columns(work: Pass, dtype: str, extent: Extent, alignment: int) -> Geometry:
    """Threads along x take neighbouring vectors of `inner`; threads along y share the channels."""
    size = ITEM_SIZES[dtype]
    vector_bytes = alignment_of(alignment, extent.inner * size)
    if vector_bytes not in _column_vector_sizes(dtype):
        vector_bytes = size
    held = _held_channels(vector_bytes)
    down = power_of_two_above(ceil_div(extent.width, held))
    across = min(max(BLOCK // down, _LINE_BYTES // vector_bytes), LARGEST_BLOCK // down)
    if across * vector_bytes < _SECTOR_BYTES:
        # Holding so many channels would leave each load less than a memory sector wide.
        held, across = 0, _LINE_BYTES // vector_bytes
        down = LARGEST_BLOCK // across
    length = vector_bytes // size
    sums = 2 if work is Pass.L2NORM_BACKWARD else 1
    blocks = ceil_div(extent.outer * extent.inner // length, across)
    kernel = _columns_kernel(work, dtype, vector_bytes, held)
    return Geometry(kernel, blocks, (across, down), across * down * length * sums * 4)


def _column_vector_sizes(dtype: str) -> tuple[int, ...]:
    return (16, 8, ITEM_SIZES[dtype])


def _held_channels(vector_bytes: int) -> int:
    return 8 if vector_bytes == VECTOR_BYTES else 16


def _is_staged(work: Pass, held: int) -> bool:
    """The backward pass holds two inputs. Where both do not fit in registers, dy waits in shared memory."""
    return work is Pass.L2NORM_BACKWARD and held == HELD[-1]


def _held_rows_kernel(work: Pass, dtype: str, held: int, aligned: bool) -> Kernel:
    staged = _is_staged(work, held)
    name = f"{work.name.lower()}_{dtype}_rows_held{held}_{'aligned' if aligned else 'unaligned'}"
    function = f"held_rows<{work.value}, {dtype}, {held}, {int(aligned)}, {int(staged)}>"
    return Kernel(name, "rows.cu", function, "Work", LARGEST_BLOCK, wants_large_shared=staged)


def _streamed_rows_kernel(work: Pass, dtype: str, aligned: bool) -> Kernel:
    name = f"{work.name.lower()}_{dtype}_rows_streamed_{'aligned' if aligned else 'unaligned'}"
    return Kernel(name, "rows.cu", f"streamed_rows<{work.value}, {dtype}, {int(aligned)}>", "Work", BLOCK)


def _columns_kernel(work: Pass, dtype: str, vector_bytes: int, held: int) -> Kernel:
    name = f"{work.name.lower()}_{dtype}_columns_{f'held{held}' if held else 'streamed'}_{vector_bytes}bytes"
    length = vector_bytes // ITEM_SIZES[dtype]
    arguments = f"{work.value}, {dtype}, {length}"
    function = f"held_columns<{arguments}, {held}>" if held else f"streamed_columns<{arguments}>"
    return Kernel(name, "columns.cu", function, "Work", LARGEST_BLOCK)


def variants(work: Pass) -> list[Kernel]:
    """Every kernel that `choose` can give for a pass."""
    kernels = []
    for dtype in ITEM_SIZES:
        kernels += [_streamed_rows_kernel(work, dtype, aligned) for aligned in (True, False)]
        if work in (Pass.L2NORM, Pass.L2NORM_BACKWARD):
            kernels += [_held_rows_kernel(work, dtype, held, aligned) for held in HELD for aligned in (True, False)]
            for size in _column_vector_sizes(dtype):
                kernels += [_columns_kernel(work, dtype, size, held) for held in (_held_channels(size), 0)]
    return kernels
