"""Weights as a file holds them, before they meet the net that will use them."""

import math
from dataclasses import dataclass

from caffe_bridge.caffe.blocks import BlobProto
from caffe_bridge.core.weights import Weights


@dataclass(frozen=True)
class StoredBlob:
    """`values` is flat. A legacy shape has four sizes, whatever the rank of the weights."""

    shape: tuple[int, ...]
    is_legacy: bool
    values: Weights

    @property
    def is_whole(self) -> bool:
        return self.values.size == math.prod(self.shape)

    def fits(self, wanted: tuple[int, ...]) -> bool:
        return self.shape == ((1,) * (4 - len(wanted)) + wanted if self.is_legacy else wanted)


@dataclass(frozen=True)
class StoredLayer:
    """A layer of a weights file. `type` is the one that it was trained as, where the file says that in words.

    HDF5 leaves out a blob that an earlier layer shares, so there may be gaps.
    """

    blobs: tuple[StoredBlob | None, ...]
    position: int
    may_have_gaps: bool = False
    type: str | None = None


def from_text(blob: BlobProto) -> StoredBlob:
    legacy = (blob.num, blob.channels, blob.height, blob.width)
    is_legacy = any(size is not None for size in legacy)
    shape = tuple(size or 0 for size in legacy) if is_legacy else blob.shape.dim
    return StoredBlob(shape, is_legacy, Weights.of(blob.double_data or blob.data))
