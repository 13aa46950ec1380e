"""What to tell someone who gives a training net: the options that make it a deployable one."""

import shlex
from collections.abc import Sequence

from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.caffe.prototxt import Message
from caffe_bridge.caffe.stored import StoredLayer
from caffe_bridge.core.options import Options
from caffe_bridge.load import wiring
from caffe_bridge.load.wiring import Wire, Wired
from caffe_bridge.support.errors import quoted


def _is_criterion(layer: Wired) -> bool:
    kind = layer.text.header.type
    return "Loss" in kind or "Accuracy" in kind or kind.endswith("Evaluate")


def _predictions(layers: Sequence[Wired]) -> list[Wire]:
    """The last blobs that depend on the data and not on the labels."""
    sources = [layer for layer in layers if not layer.bottoms and layer.tops]
    labels = [top for layer in sources if layer.text.is_data_layer for top in layer.tops[1:]]
    judged = wiring.descendants(
        layers, [*labels, *(top for layer in layers if _is_criterion(layer) for top in layer.tops)]
    )
    computed = {top for layer in layers if layer.bottoms for top in layer.tops} - judged
    computed &= wiring.descendants(layers, [layer.tops[0] for layer in sources])
    read_by_net = {bottom for layer in layers if computed.intersection(layer.tops) for bottom in layer.bottoms}
    silenced = {bottom for layer in layers if layer.text.header.type == "Silence" for bottom in layer.bottoms}
    return sorted((computed - read_by_net - silenced).intersection(wiring.last_values(layers).values()))


def _picture_shape(source: Wired, layers: Sequence[Wired], stored: dict[str, StoredLayer]) -> str:
    transform, images = source.text.body.block("transform_param"), source.text.body.block("image_data_param")
    sizes = [
        transform.text("crop_size")
        or transform.text(f"crop_{side[0]}")
        or transform.block("resize_param").text(side)
        or images.text(f"new_{side}")
        or f"<{side}>"
        for side in ("height", "width")
    ]
    is_grey = transform.text("force_gray") == "true" or images.text("is_color") == "false"
    channels = 1 if is_grey else 3
    for layer in layers:
        if source.tops[0] in layer.bottoms and layer.text.header.type == "Convolution" and layer.name in stored:
            channels = next(
                (blob.shape[1] for blob in stored[layer.name].blobs[:1] if blob and blob.shape[1:]), channels
            )
    return "x".join(["1", str(channels), *sizes])


def proposal(layers: Sequence[Wired], stored: dict[str, StoredLayer], options: Options, unshaped: set[Wire]) -> str:
    """The options to add, as they would be typed."""
    latest = wiring.last_values(layers)
    outputs = [latest[name] for name in options.to_blobs if name in latest] or _predictions(layers)
    needed = wiring.ancestors(layers, outputs)
    read = {*outputs, *(bottom for layer in needed for bottom in layer.bottoms)}
    words = []
    for source in needed:
        for index, top in enumerate(source.tops):
            if top in unshaped and top in read:
                shape = "<sizes>" if index or not source.text.is_data_layer else _picture_shape(source, layers, stored)
                words += ["--input-shape", f"{shlex.quote(top.name)}:{shape}"]
    if not options.to_blobs and outputs and set(outputs) != set(wiring.natural_outputs(layers)):
        words += ["--to", shlex.quote(",".join(output.name for output in outputs))]
    text = " ".join(words)
    return f"add {text}" + (" (the files do not hold the sizes in <>)" if "<" in text else "")


def transform_note(text: LayerText) -> str | None:
    """What the data layer did to each picture, and the options that do the same."""
    transform = Message(
        [*text.body.block("transform_param"), *text.body.block("data_param"), *text.body.block("image_data_param")]
    )
    options = []
    if means := [str(field.value) for field in transform.named("mean_value")]:
        options.append(f"--mean {','.join(means)}")
    if mean_file := transform.text("mean_file"):
        options.append(f"--mean {quoted(mean_file)}")
    if scale := transform.text("scale"):
        options.append(f"--scale {scale}")
    others = [
        f"{field.name}: {field.value}" if isinstance(field.value, str) else field.name
        for field in text.body.block("transform_param")
        if field.name not in ("mean_value", "mean_file", "scale", "mirror")
    ]
    parts = [f"{' '.join(options)} would reproduce it"] if options else []
    parts += [f"the caller must do the rest ({', '.join(others)})"] if others else []
    return f"its transform_param is not applied; {'; '.join(parts)}" if parts else None
