"""What to tell someone who gives a training net: the options that make it a deployable one."""

import shlex
from collections.abc import Mapping, Sequence

from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.caffe.prototxt import Message
from caffe_bridge.caffe.stored import StoredLayer
from caffe_bridge.core.options import Options
from caffe_bridge.load import wiring
from caffe_bridge.load.wiring import Wire, Wired
from caffe_bridge.support.errors import quoted

# The settings of a transform_param that options reproduce, or that change nothing in the values at test time.
_NOT_LEFT_TO_THE_CALLER = ("mean_value", "mean_file", "scale", "mirror", "use_gpu_transform", "random_seed", "display")


def proposal(layers: Sequence[Wired], stored: Mapping[str, StoredLayer], options: Options, unshaped: set[Wire]) -> str:
    """The options to add, as they would be typed.

    Args:
        layers: The whole net.
        stored: The caffemodel's layers, which may show the number of channels.
        options: The options that were given.
        unshaped: The inputs whose shape is not known.
    """
    latest = wiring.last_values(layers)
    natural = wiring.natural_outputs(layers)
    outputs = [latest[name] for name in options.to_blobs if name in latest] or _predictions(layers) or natural
    needs_cut = not options.to_blobs and set(outputs) != set(natural)
    if needs_cut:
        unshaped = unshaped & {*outputs, *wiring.bottoms_of(wiring.ancestors(layers, outputs))}

    words = []
    has_gaps = False
    for source in layers:
        for top in filter(unshaped.__contains__, source.tops):
            is_picture = source.text.is_data_layer and top == source.tops[0]
            sizes = _picture_sizes(source, layers, stored) if is_picture else {"sizes": None}
            has_gaps |= None in sizes.values()
            shape = "x".join(size or f"<{meaning}>" for meaning, size in sizes.items())
            words += ["--input-shape", f"{shlex.quote(top.name)}:{shape}"]
    if needs_cut:
        words += ["--to", shlex.quote(",".join(output.name for output in outputs))]
    return f"add {' '.join(words)}" + (" (the files do not hold the sizes in <>)" if has_gaps else "")


def _predictions(layers: Sequence[Wired]) -> list[Wire]:
    """The last blobs that depend on the data and not on the labels."""
    sources = [layer for layer in layers if not layer.bottoms and layer.tops]
    labels = [top for layer in sources if layer.text.is_data_layer for top in layer.tops[1:]]
    scores = [top for layer in layers if layer.is_criterion for top in layer.tops]
    computed = {top for layer in layers if layer.bottoms for top in layer.tops}
    computed -= wiring.descendants(layers, [*labels, *scores])
    computed &= wiring.descendants(layers, [layer.tops[0] for layer in sources])
    read = wiring.bottoms_of(layer for layer in layers if layer.is_silence or computed.intersection(layer.tops))
    return sorted((computed - read).intersection(wiring.last_values(layers).values()))


def _picture_sizes(source: Wired, layers: Sequence[Wired], stored: Mapping[str, StoredLayer]) -> dict[str, str | None]:
    """Each size of a data layer's pictures by its meaning, or None where the files do not hold it."""
    transform = source.text.body.block("transform_param")
    images = source.text.body.block("image_data_param")

    def side(name: str) -> str | None:
        places = [
            transform.text("crop_size"),
            transform.text(f"crop_{name[0]}"),
            transform.block("resize_param").text(name),
            images.text(f"new_{name}"),
        ]
        return next(filter(None, places), None)

    is_grey = transform.is_true("force_gray") or images.text("is_color") == "false"
    channels = _trained_channels(source.tops[0], layers, stored) or (1 if is_grey else 3)
    return {"batch": "1", "channels": str(channels), "height": side("height"), "width": side("width")}


def _trained_channels(picture: Wire, layers: Sequence[Wired], stored: Mapping[str, StoredLayer]) -> int | None:
    for layer in layers:
        if picture in layer.bottoms and layer.text.header.type == "Convolution" and layer.name in stored:
            filters = next(iter(stored[layer.name].blobs), None)
            if filters and len(filters.shape) > 1:
                return filters.shape[1]
    return None


def transform_note(text: LayerText) -> str | None:
    """What a data layer did to each picture, and the options that do the same. None if it did nothing."""
    transform = text.body.block("transform_param")
    settings = Message([*transform, *text.body.block("data_param"), *text.body.block("image_data_param")])
    options = []
    if means := [str(field.value) for field in settings.named("mean_value")]:
        options.append(f"--mean {','.join(means)}")
    if mean_file := settings.text("mean_file"):
        options.append(f"--mean {quoted(mean_file)}")
    if scale := settings.text("scale"):
        options.append(f"--scale {scale}")
    others = [
        f"{field.name}: {field.value}" if isinstance(field.value, str) else field.name
        for field in transform
        if field.name not in _NOT_LEFT_TO_THE_CALLER
    ]
    parts = []
    if options:
        parts.append(f"{' '.join(options)} would reproduce it")
    if others:
        parts.append(f"the caller must do the rest ({', '.join(others)})")
    return f"its transform_param is not applied; {'; '.join(parts)}" if parts else None
