"""Chooses the task and its scorer, from the baseline's outputs for one sample and from the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from caffe_bridge.accuracy.labels import classes
from caffe_bridge.accuracy.labels.boxes import BoxLabels
from caffe_bridge.accuracy.labels.classes import ClassLabels
from caffe_bridge.accuracy.labels.masks import MaskLabels
from caffe_bridge.accuracy.scorers.base import Outputs, Scorer
from caffe_bridge.accuracy.scorers.classify import Classify
from caffe_bridge.accuracy.scorers.detect import Detect
from caffe_bridge.accuracy.scorers.embed import Embed, PairDistance
from caffe_bridge.accuracy.scorers.segment import Segment
from caffe_bridge.accuracy.scorers.signal import Signal
from caffe_bridge.core.ports import Port
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs import folders
from caffe_bridge.inputs.feeds import Feed
from caffe_bridge.readout import tasks
from caffe_bridge.readout.class_names import ClassNames
from caffe_bridge.readout.tasks import Task, task_of
from caffe_bridge.support.errors import BridgeError, log


@dataclass(frozen=True)
class Request:
    """`folder` is that of the samples, whose inner folders are the classes if no `labels` are given."""

    task: tasks.Name | None
    labels: Path | None
    folder: Path | None
    names: ClassNames


@dataclass(frozen=True)
class Choice:
    task: Task
    scorer: Scorer
    has_labels: bool


def choose(request: Request, ports: Sequence[Port], feed: Feed, outputs: Outputs) -> Choice:
    task = task_of(ports, feed, outputs, request.task)
    if request.task is None and (task.is_guess or task.name == "other"):
        task = task_of(ports, feed, outputs, classes=len(request.names.names) or _class_count(request, outputs))
    if task.is_guess:
        log.warning("%s", f"{task.output}: only its shape says that the task is {task.name}; if not, give --task")
    if request.task is None and task.name == "other" and request.labels:
        task = _task_with_labels(request.labels, ports, outputs)
    port = task.output
    if port is None:
        if request.labels:
            raise BridgeError("--task other compares outputs alone and has no use for --labels; leave one out")
        return Choice(task, Signal([each.name for each in ports]), has_labels=False)
    value = outputs[port.name]
    if task.name == "detect":
        boxes = BoxLabels(request.labels, request.names) if request.labels else None
        return Choice(task, Detect(port, boxes), boxes is not None)
    if task.name == "segment":
        masks = MaskLabels(request.labels, _map_classes(port, value)) if request.labels else None
        return Choice(task, Segment(port, masks), masks is not None)

    labels = _class_labels(request, task, value)
    if task.name == "classify":
        return Choice(task, Classify(port, labels, request.names), labels is not None)
    if value.size > 1:
        return Choice(task, Embed(port, labels), labels is not None)
    return Choice(task, PairDistance(port, labels) if labels else Signal([port.name]), labels is not None)


def _class_count(request: Request, outputs: Outputs) -> int:
    """How many classes the labels have, or 0 if they are not those of a classifier."""
    source = request.labels or request.folder
    if source is None or not all(map(tasks.is_vector, outputs.values())):
        return 0
    try:
        return len(classes.read(source).distinct)
    except BridgeError:
        return 0


def _task_with_labels(labels: Path, ports: Sequence[Port], outputs: Outputs) -> Task:
    """The outputs alone did not show the task, but only one can make use of labels for this shape."""
    if len(ports) == 1:
        value = outputs[ports[0].name]
        if tasks.is_map(value):
            return Task("segment", ports[0])
        if value.size == 1:
            return Task("embed", ports[0])
        if tasks.is_vector(value):
            return Task("classify", ports[0])
    raise BridgeError(f"{labels}: the outputs do not show what these labels are for; give --task")


def _map_classes(port: Port, value: Array) -> int | None:
    if port.kind == "indices":
        return None
    return max(value.shape[1], 2) if value.ndim == 4 else 2


def _class_labels(request: Request, task: Task, value: Array) -> ClassLabels | None:
    labels = classes.read(request.labels) if request.labels else _inner_folders(request.folder, task)
    if labels is None:
        return None
    try:
        if task.name == "classify" and task.output:
            labels.number(request.names, None if task.output.kind == "indices" else value[0].size)
    except BridgeError as error:
        if request.labels:
            raise
        log.warning("%s", f"{error}; so its folders are not used as labels")
        return None
    if not request.labels:
        log.info("%s", f"{request.folder}: each of its {len(labels.distinct)} folders is taken as a class")
    return labels


def _inner_folders(folder: Path | None, task: Task) -> ClassLabels | None:
    """Inner folders need not be classes. Those that hold further folders, as train/cat and val/cat do, are not."""
    if folder is None or any(name.count("/") != 1 for name in folders.listing(folder, is_quiet=True).names):
        return None
    labels = classes.read(folder)
    has_pairs = len(labels.distinct) < labels.count
    return labels if len(labels.distinct) > 1 and (has_pairs or task.name == "classify") else None
