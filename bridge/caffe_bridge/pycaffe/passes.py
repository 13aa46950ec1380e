"""Forward passes that work out an inner blob only when the program reads it."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from caffe_bridge.live import spans, unpadded
from caffe_bridge.live.net import LiveNet
from caffe_bridge.load.net import Blob, Node
from caffe_bridge.pycaffe.blobs import DataBlob


class Pass:
    """One run of some layers. It keeps a copy of what they read, since the program may write over that."""

    def __init__(self, live: LiveNet, nodes: Sequence[Node], blobs: Mapping[str, DataBlob]) -> None:
        self._live = live
        self._blobs = blobs
        self._known = {blob: blobs[blob.name].data.copy() for blob in spans.read_from_outside(nodes)}
        self._made: dict[str, Blob] = {top.name: top for node in nodes for top in node.tops}
        self._has_boxes = any(node.layer.row_kind for node in nodes)
        self._at_once: set[str] = set()
        self._postponed: dict[str, object] = {}
        self._has_been_read = False

    def start(self, at_once: Collection[str]) -> None:
        """Works out these blobs, and leaves the others to be worked out when they are read."""
        if not all(value.size for value in self._known.values()):
            self._fill_for_an_empty_batch()
            return
        self._at_once = {name for name in self._made if name in at_once}
        later = [name for name in self._made if name not in at_once]
        shapes: Mapping[Blob, tuple[int, ...] | None]
        if self._has_boxes:
            shapes = dict.fromkeys(self._made.values())
        else:
            shapes = self._live.shapes({blob: each.shape for blob, each in self._known.items()}, self._made.values())
        self._fill(self._at_once)
        for name in later:
            self._blobs[name].postpone(functools.partial(self._read, name), shapes[self._made[name]])
            self._postponed[name] = self._blobs[name].pending

    def _read(self, name: str) -> None:
        """The first blob is asked for as the next pass will ask for it, so that one conversion serves both."""
        wanted = set(self._made) if self._has_been_read else {name, *self._at_once}
        self._has_been_read = True
        self._fill(wanted, only_postponed=True)

    def _fill(self, names: Collection[str], only_postponed: bool = False) -> None:
        wanted = {name: blob for name, blob in self._made.items() if name in names}
        values = unpadded.run(self._live, self._known, list(wanted.values()))
        for name, blob in wanted.items():
            is_postponed = name in self._postponed and self._blobs[name].pending is self._postponed[name]
            if is_postponed or not only_postponed:
                self._blobs[name].fill(values[blob])

    def _fill_for_an_empty_batch(self) -> None:
        """The sizes that differ between a batch of one and a batch of two are those that follow the batch."""
        of_one, of_two = (
            self._live.shapes(
                {blob: tuple(size or rows for size in each.shape) for blob, each in self._known.items()},
                self._made.values(),
            )
            for rows in (1, 2)
        )
        for name, blob in self._made.items():
            pairs = zip(of_one[blob], of_two[blob])
            self._blobs[name].fill(np.zeros([size if size == later else 0 for size, later in pairs]))
