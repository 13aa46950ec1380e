"""The objects in each picture, from COCO's JSON or a folder of Pascal VOC's XML."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from caffe_bridge.accuracy.labels.matching import ByPath
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs.samples import Sample
from caffe_bridge.readout.class_names import ClassNames
from caffe_bridge.support import files, limits
from caffe_bridge.support.errors import BridgeError, listed, log, quoted, suggestion

# In the order of every published VOC detector, after the background.
_VOC_CLASSES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant sheep "
    "sofa train tvmonitor"
).split()
_VOC_SIDES = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Objects:
    """Corners are shares of the picture's size. Missing an ignored object costs nothing, and a crowd is ignored."""

    labels: Array
    corners: Array
    is_ignored: Array
    is_crowd: Array


@dataclass(frozen=True)
class _Object:
    name: str
    corners: tuple[float, ...]
    is_ignored: bool
    is_crowd: bool = False


@dataclass(frozen=True)
class _Annotation:
    """`size` is the height and width of the picture that the corners were measured on, if the file says."""

    size: tuple[float, float] | None
    objects: list[_Object]


class BoxLabels:
    def __init__(self, source: Path, names: ClassNames) -> None:
        numbers: Mapping[str, int] = {}
        if source.is_dir():
            annotations = _voc(source)
        else:
            annotations, numbers = _coco(source)
        self._source = source
        self._by_path = ByPath(source, annotations.items())
        used = sorted({each.name for annotation in annotations.values() for each in annotation.objects})
        every = set(numbers or used)
        # With one class and no names, every box that the model finds is taken to be of that class.
        self.has_one_unnumbered_class = not names.names and len(every) == 1 and every.isdisjoint(_VOC_CLASSES)
        self._numbers = dict.fromkeys(used, 0) if self.has_one_unnumbered_class else self._number(used, numbers, names)

    def of(self, sample: Sample) -> Objects:
        annotation = self._by_path.of(sample)
        size = annotation.size or next(iter(sample.picture_sizes.values()), None)
        if size is None:
            raise BridgeError(f"{self._source}: does not give the width and height of {quoted(sample.name)}; add them")
        height, width = size
        objects = annotation.objects
        return Objects(
            np.array([self._numbers[each.name] for each in objects], np.int64),
            np.array([each.corners for each in objects]).reshape(-1, 4) / [width, height, width, height],
            np.array([each.is_ignored for each in objects], bool),
            np.array([each.is_crowd for each in objects], bool),
        )

    def _number(self, used: list[str], ids: Mapping[str, int], names: ClassNames) -> Mapping[str, int]:
        if names.names:
            known = names.labels()
            for name in used:
                if name not in known:
                    remedy = suggestion(name, known, "add it there")
                    raise BridgeError(f"{self._source}: --class-names has no class {quoted(name)}{remedy}")
            return known
        if ids and max(ids.values()) - min(ids.values()) == len(ids) - 1:
            log.info("%s", "the categories' ids are taken as the model's labels; --class-names matches them by name")
            return ids
        if not ids and set(used) <= set(_VOC_CLASSES):
            log.info("%s", "the model's labels are taken as Pascal VOC's, 1 to 20; --class-names gives others")
            return {name: label for label, name in enumerate(_VOC_CLASSES, 1)}
        raise BridgeError(
            f"{self._source}: does not show which of the model's labels its classes are ({listed(used, 3)}); "
            "give --class-names, with a line for each label from 0 on"
        )


def _size(height: float, width: float) -> tuple[float, float] | None:
    return (height, width) if height > 0 and width > 0 else None


def _coco(path: Path) -> tuple[dict[str, _Annotation], dict[str, int]]:
    """The annotations by file name, and the categories' ids."""
    try:
        stored = json.loads(files.read_text(path, limits.LABELS_BYTES))
        names = {int(category["id"]): str(category["name"]) for category in stored["categories"]}
        objects = defaultdict(list)
        for each in stored["annotations"]:
            left, top, width, height = map(float, each["bbox"])
            is_crowd = bool(each.get("iscrowd"))
            corners = (left, top, left + width, top + height)
            objects[each["image_id"]].append(_Object(names[int(each["category_id"])], corners, is_crowd, is_crowd))
        annotations = {
            str(image["file_name"]): _Annotation(
                _size(float(image.get("height", 0)), float(image.get("width", 0))), objects[image["id"]]
            )
            for image in stored["images"]
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BridgeError(
            f"{path}: is not COCO's JSON with images, annotations and categories ({type(error).__name__}: {error}); "
            "for Pascal VOC's XML files, give their folder"
        ) from error
    return annotations, {name: number for number, name in names.items()}


def _voc(folder: Path) -> dict[str, _Annotation]:
    paths = [path for path in sorted(folder.rglob("*.[xX][mM][lL]")) if not path.name.startswith(".")]
    if not paths:
        raise BridgeError(f"{folder}: holds no XML file; a detector's labels are those, or one file of COCO's JSON")
    return {path.relative_to(folder).as_posix(): _voc_file(path) for path in paths}


def _voc_file(path: Path) -> _Annotation:
    try:
        if path.stat().st_size > limits.SMALL_TEXT_BYTES:
            raise BridgeError(f"{path}: is past the limit of {limits.SMALL_TEXT_BYTES:,} bytes; is it the right file?")
        root = ElementTree.parse(path).getroot()
        objects = []
        for each in root.iterfind("object"):
            left, top, right, bottom = (float(each.findtext(f"bndbox/{side}", "")) for side in _VOC_SIDES)
            is_difficult = each.findtext("difficult", "").strip() == "1"
            # VOC counts pixels from 1, and its far corner is inside the box.
            objects.append(_Object(each.findtext("name", "").strip(), (left - 1, top - 1, right, bottom), is_difficult))
        height, width = (float(root.findtext(f"size/{side}") or 0) for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
        raise BridgeError(
            f"{path}: is not Pascal VOC's XML, with a name and a bndbox for each object ({error})"
        ) from error
    return _Annotation(_size(height, width), objects)
