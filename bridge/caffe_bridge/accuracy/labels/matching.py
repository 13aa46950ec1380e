"""Finds a sample's label, though a list and a folder seldom spell a path from the same root."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

from caffe_bridge.inputs import feeds
from caffe_bridge.inputs.samples import Sample
from caffe_bridge.support.errors import BridgeError, quoted

Label = TypeVar("Label")


class Unlabelled(BridgeError):
    """A sample has no label that can be used, so it is left out."""


def _parts(path: str) -> tuple[str, ...]:
    return tuple(
        part for part in unicodedata.normalize("NFC", path).replace("\\", "/").split("/") if part not in ("", ".")
    )


class ByPath(Generic[Label]):
    """A sample takes the entry whose path ends most like its own. Failing the whole name, the suffix is left out."""

    def __init__(self, source: Path, entries: Iterable[tuple[str, Label]]) -> None:
        self._source = source
        # By the stem alone, and by its folder too, since thousands of folders may each have a 0001.jpg.
        self._by_end: dict[tuple[str, ...], list[tuple[tuple[str, ...], Label]]] = defaultdict(list)
        for path, label in entries:
            parts = _parts(path) or ("",)
            for stem in {parts[-1], PurePosixPath(parts[-1]).stem}:
                for end in {(stem,), (*parts[-2:-1], stem)}:
                    self._by_end[end].append((parts, label))

    def of(self, sample: Sample) -> Label:
        paths = feeds.paths(sample.source)
        own = _parts(str(paths[0].absolute()) if paths else sample.name)
        stem = PurePosixPath(own[-1]).stem
        candidates = self._by_end.get((*own[-2:-1], stem)) or self._by_end.get((stem,), [])
        # Of two folders' files with one name, neither may take the other's label.
        depth = len(_parts(sample.name)) - 1
        likeness = [_likeness(own, parts) for parts, _ in candidates]
        fitting = [
            (alike, label)
            for alike, (parts, label) in zip(likeness, candidates)
            if alike[0] >= min(depth, len(parts) - 1)
        ]
        if not fitting:
            raise Unlabelled(f"{sample.name}: has no label in {self._source}")
        most = max(alike for alike, _ in fitting)
        first, *others = (label for alike, label in fitting if alike == most)
        if any(label != first for label in others):
            raise BridgeError(f"{self._source}: gives {quoted(sample.name)} two different labels; keep one")
        return first


def _likeness(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[int, bool]:
    """How many folders the two paths share, counted back from the file, and whether the suffix is the same too."""
    folders = zip(reversed(first[:-1]), reversed(second[:-1]))
    shared = itertools.takewhile(lambda pair: pair[0] == pair[1], folders)
    return len(list(shared)), first[-1] == second[-1]
