"""A mask for each sample: a picture or an array with its name, whose values are classes."""

import contextlib
from functools import cached_property
from pathlib import Path

import numpy as np

from caffe_bridge.accuracy.labels.matching import ByPath, Unlabelled
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs import arrays, folders, pictures
from caffe_bridge.inputs.samples import Sample
from caffe_bridge.support.errors import BridgeError

IGNORED = 255
_WHITE = 255


class MaskLabels:
    """`classes` is how many the model has, if that is known."""

    def __init__(self, folder: Path, classes: int | None) -> None:
        if not folder.is_dir():
            raise BridgeError(f"{folder}: a segmenter's labels are a folder of masks, named like the pictures")
        names = folders.listing(folder, is_quiet=True).names
        self._all = [folder / name for name in names]
        self._paths = ByPath(folder, zip(names, self._all))
        self._classes = classes

    def of(self, sample: Sample) -> Array:
        path = self._paths.of(sample)
        mask = _read(path)
        if self._are_black_and_white:
            return mask // _WHITE
        largest = mask[mask != IGNORED].max(initial=0)
        if self._classes is not None and largest >= self._classes:
            raise BridgeError(
                f"{path}: has the class {largest}, but the model's run from 0 to {self._classes - 1}; "
                f"give pixels that do not count the value {IGNORED}"
            )
        return mask

    @cached_property
    def _are_black_and_white(self) -> bool:
        """All masks decide this together: among masks of 0, 1 and 255, one with no object has 0 and 255 alone."""
        if self._classes not in (2, None):
            return False
        for path in self._all:
            with contextlib.suppress(BridgeError):
                if not np.isin(_read(path), (0, _WHITE)).all():
                    return False
        return True


def _read(path: Path) -> Array:
    try:
        mask = _values(path)
    except BridgeError as error:
        raise Unlabelled(*error.problems) from error
    if mask.ndim == 3 and mask.shape[2] in (3, 4) and (mask[..., :3] == mask[..., :1]).all():
        mask = mask[..., 0]
    if mask.ndim != 2 or mask.min() < 0 or np.any(mask % 1):
        raise BridgeError(f"{path}: is not a mask of class numbers; save it in grey or with a palette, not colours")
    return mask.astype(np.int64)


def _values(path: Path) -> Array:
    if arrays.is_numpy_file(path):
        return next(iter(arrays.read(path).values())).squeeze()
    return np.asarray(pictures.decode(path)[0])
