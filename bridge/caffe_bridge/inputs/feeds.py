"""A model's inputs: from the user's files and arrays, or seeded."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from caffe_bridge.core.ports import Port
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.inputs import arrays
from caffe_bridge.support.errors import BridgeError, listed, log, quoted, suggestion
from caffe_bridge.support.files import PathLike

Inputs = PathLike | Array | Mapping[str, PathLike | Array]


@dataclass
class Feed:
    """Inputs by name, and the picture that each came from, if one did."""

    values: dict[str, Array] = field(default_factory=dict)
    pictures: dict[str, Path] = field(default_factory=dict)


def paths(inputs: Inputs | None) -> list[Path]:
    sources = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]


def read(inputs: Inputs, ports: Sequence[Port]) -> Feed:
    """Every input, checked and in its port's type. The name "" stands for the only input, or for an .npz of many."""
    by_name, result, scale = {port.name: port for port in ports}, Feed(), 1.0
    needed = [port for port in ports if port.role != "im_info"]
    problems, named = [], set()
    for key, source in (inputs if isinstance(inputs, Mapping) else {"": inputs}).items():
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        found: Mapping[str, Array | None] = {key: None if path else np.asarray(source)}
        if path and arrays.is_numpy_file(path):
            found = stored = arrays.read(path)
            if key and key in stored:
                found = {key: stored[key]}
            elif len(stored) == 1 and (key or set(stored) <= {"", "arr_0"}):
                found = {key: next(iter(stored.values()))}
        place = f"{path}: " if path else ""
        for name, array in found.items():
            if not name and len(needed) != 1:
                raise BridgeError(
                    f"{place}the model has the inputs {listed(by_name)}; "
                    "give an .npz with those names, or --input NAME=FILE for each"
                )
            port = by_name.get(name or needed[0].name)
            if port is None:
                problems.append(
                    f"{place}the model has no input "
                    f"{quoted(name)}{suggestion(name, by_name, f'it has {listed(by_name)}')}"
                )
                continue
            named.add(port.name)
            try:
                if array is None and path:
                    from caffe_bridge.inputs import pictures

                    array, scale = pictures.read(path, port)
                    result.pictures[port.name] = path
                result.values[port.name] = _fitted(np.asarray(array), port, place)
            except BridgeError as error:
                problems += error.problems
    problems += [
        f"no value was given for the input {quoted(port.name)} ({show(port.shape)})"
        for port in needed
        if port.name not in named
    ]
    if problems:
        raise BridgeError(*problems)
    _check_letters(result.values, ports)
    for port in ports:
        if port.name not in result.values:
            result.values[port.name] = info = _image_info(port, ports, result.values, scale)
            log.info(
                "%s",
                f"{quoted(port.name)} was filled in as height, width, scale = "
                f"{', '.join(f'{each:g}' for each in info.flat[:3])}",
            )
    return result


def _fitted(array: Array, port: Port, place: str) -> Array:
    subject = f"{place}{quoted(port.name)}"
    if array.dtype.kind not in "fiub":
        raise BridgeError(f"{subject} holds values of type {array.dtype}; give real numbers")
    if not port.accepts(array.shape) and port.accepts((1, *array.shape)):
        log.info("%s", f"{subject} has no batch axis, so it is taken as a batch of 1")
        array = array[None]
    if not port.accepts(array.shape):
        shape = array.shape if array.ndim == len(port.shape) else (1, *array.shape)
        remedy = "reshape it, or convert with --input-shape or --dynamic"
        if len(shape) == 4 and (
            port.accepts((shape[0], shape[3], *shape[1:3])) or port.accepts((shape[0], *shape[2:], shape[1]))
        ):
            remedy = f"its channels are on the wrong axis: the model takes {port.layout.upper()}"
        raise BridgeError(f"{subject} is {show(array.shape)}, but the model takes {show(port.shape)}; {remedy}")
    with np.errstate(all="ignore"):
        fitted = np.array(array, port.dtype, order="C")
    is_kept = np.isfinite(fitted) == np.isfinite(array) if fitted.dtype.kind == "f" else fitted == array
    if not is_kept.all():
        raise BridgeError(
            f"{subject} holds {array[~is_kept].flat[0]}, which {port.dtype} cannot; the model takes {port.dtype}"
        )
    return fitted


def _check_letters(values: Mapping[str, Array], ports: Sequence[Port]) -> None:
    sizes: dict[str, int] = {}
    for port in ports:
        for letter, size in zip(port.shape, values[port.name].shape if port.name in values else ()):
            if isinstance(letter, str) and sizes.setdefault(letter, size) != size:
                raise BridgeError(
                    f"the axis {letter} is {size} in {quoted(port.name)} but {sizes[letter]} before; make them equal"
                )


def _image_info(port: Port, ports: Sequence[Port], values: Mapping[str, Array], scale: float) -> Array:
    image = next((each for each in ports if each.picture_channels and each.name in values and not each.role), None)
    if image is None:
        raise BridgeError(
            f"the model has no picture from which to fill in {quoted(port.name)}; give it as height, width, scale"
        )
    info = np.ones(port.example, np.float32)
    info.reshape(len(info), -1)[:, :3] = [*(values[image.name].shape[axis] for axis in image.spatial_axes), scale]
    return info


def seeded(ports: Sequence[Port], shapes: Mapping[str, tuple[int, ...]], seed: int) -> Feed:
    """Values that suit the layer that reads them."""
    random = np.random.default_rng(seed)
    values = {port.name: np.asarray(_draw(random, port, shapes[port.name]), port.dtype) for port in ports}
    has_image = any(port.picture_channels and not port.role for port in ports)
    for port in ports:
        if port.role == "im_info" and has_image:
            values[port.name] = _image_info(port, ports, values, 1)
    return Feed(values)


def _draw(random: np.random.Generator, port: Port, shape: tuple[int, ...]) -> Array:
    if port.takes_pixels or port.dtype == "uint8":
        return random.integers(0, 256, shape)
    if port.role == "index":
        return random.integers(0, port.limits[0], shape)
    if port.role == "flag":
        return random.random(shape) < 0.7
    if port.role in ("score", "positive"):
        return random.random(shape) + 0.1 * (port.role == "positive")
    size = int(np.prod(shape))
    if port.role == "im_info":
        return np.resize([600, 800, 1], shape)
    if port.role == "rois":
        images, height, width = port.limits
        corners = np.sort(random.random((size // 5 + 1, 2, 2)) * (width, height), axis=1).reshape(-1, 4)
        return np.resize(np.column_stack([random.integers(0, images, len(corners)), corners]), shape)
    if port.role == "priors" and shape[1:2] == (2,):
        low = random.random((size // 8 + 1, 2)) * 0.6
        corners = np.resize(np.hstack([low, low + 0.1 + random.random(low.shape) * 0.3]), (shape[0], 1, *shape[2:]))
        return np.concatenate([corners, np.resize([0.1, 0.1, 0.2, 0.2], corners.shape)], axis=1)
    return random.standard_normal(shape, np.float32)
