"""Whether a new version can be served under the config.pbtxt that a model already has."""

from collections.abc import Iterator
from pathlib import Path

from caffe_bridge.caffe import prototxt
from caffe_bridge.caffe.prototxt import Field, Message
from caffe_bridge.core.ports import Port
from caffe_bridge.core.shapes import show
from caffe_bridge.serve.triton.backends import MODEL_FILES
from caffe_bridge.serve.triton.config import DATA_TYPES, VARYING, Servable, full_shape
from caffe_bridge.support.errors import BridgeError, log, quoted, suggestion

_PLATFORMS = {"onnxruntime_onnx": "onnxruntime", "tensorrt_plan": "tensorrt"}


def check(model: Servable, path: Path) -> int:
    """Refuse a model that does not fit, with every difference. Gives the max_batch_size that is in force."""
    config = prototxt.read(path)
    batch = next((_integer(field, path) for field in config.named("max_batch_size")), 0)
    differences = [*_in_settings(model, config, batch), *_in_tensors(model, config, batch, path)]
    if differences:
        raise BridgeError(
            *(f"{path}: {difference}" for difference in differences),
            f"{path.parent}: nothing was changed; rename the file to make it a model of its own, or edit {path.name}",
        )
    if config.block("version_policy").named("specific"):
        log.warning(f"{path}: its version_policy names the versions to serve; add the new one there")
    return batch


def _in_settings(model: Servable, config: Message, batch: int) -> Iterator[str]:
    platform = config.text("platform")
    settings = {
        "name": (config.text("name") or model.name, model.name),
        "backend": (config.text("backend") or _PLATFORMS.get(platform, platform), model.backend),
    }
    if file_name := config.text("default_model_filename"):
        settings["default_model_filename"] = (file_name, MODEL_FILES[model.backend])
    for setting, (found, needed) in settings.items():
        if found != needed:
            yield f"its {setting} is {quoted(found)}, and the new version needs {quoted(needed)}"
    if batch and not model.max_batch_size:
        yield f"its max_batch_size is {batch}, and the new version cannot be batched"
    elif batch > model.max_batch_size and model.profile is not None:
        yield f"its max_batch_size is {batch}, and the new engine takes at most {model.max_batch_size}"


def _in_tensors(model: Servable, config: Message, batch: int, path: Path) -> Iterator[str]:
    for side, ports in (("input", model.inputs), ("output", model.outputs)):
        blocks = {each.value.text("name"): each.value for each in config.named(side) if isinstance(each.value, Message)}
        names = [port.name for port in ports]
        for name in blocks:
            if name not in names:
                yield f"it lists the {side} {quoted(name)}, which the new version lacks{suggestion(name, names)}"
        for port in ports:
            block, place = blocks.get(port.name), f"the {side} {quoted(port.name)}"
            if block is None:
                # A configuration may offer only some of the outputs.
                if side == "input" or not blocks:
                    yield f"it does not list {place}, which the new version has"
                else:
                    log.warning(f"{path}: does not list {place}, so that is not served")
                continue
            if (data_type := block.text("data_type")) != DATA_TYPES[port.dtype]:
                yield f"{place} is {data_type or 'untyped'} there, and {DATA_TYPES[port.dtype]} in the new version"
            sizes = block.block("reshape").named("shape") if block.named("reshape") else block.named("dims")
            shape = (*([VARYING] if batch else []), *(_integer(size, path) for size in sizes))
            if not (_takes(port, shape) if side == "input" else shape == full_shape(port)):
                yield f"{place} has the dims {list(shape)} there, and {list(full_shape(port))} in the new version"
            elif (bounds := (model.profile or {}).get(port.name)) and not bounds.holds(
                [least if size == VARYING else size for size, least in zip(shape, bounds.min)]
            ):
                yield (
                    f"{place} has the dims {list(shape)} there, "
                    f"and the new engine takes {show(bounds.min)} to {show(bounds.max)}"
                )


def _takes(port: Port, shape: tuple[int, ...]) -> bool:
    """A configuration may fix a size that the model lets vary."""
    own = full_shape(port)
    return len(own) == len(shape) and all(size in (VARYING, given) for size, given in zip(own, shape))


def _integer(field: Field, path: Path) -> int:
    try:
        return int(str(field.value), 0)
    except ValueError:
        raise BridgeError(f"{path}:{field.line}: {field.name} is not a whole number; correct it") from None
