"""Rewrites the layers of Caffe's two old prototxt formats, V0 and V1, in the current one."""

from caffe_bridge.caffe.fields import Complain
from caffe_bridge.caffe.prototxt import Field, Message, Word
from caffe_bridge.support.errors import quoted

# In the order of their numbers in V1's enum. CROP has no number there: the FCN fork added it.
_V1_TYPES = (
    "None Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss Flatten HDF5Data HDF5Output Im2col ImageData "
    "InfogainLoss InnerProduct LRN MultinomialLogisticLoss Pooling ReLU Sigmoid Softmax SoftmaxWithLoss Split TanH "
    "WindowData Eltwise Power SigmoidCrossEntropyLoss HingeLoss MemoryData ArgMax Threshold DummyData Slice MVN "
    "AbsVal Silence ContrastiveLoss Exp Deconvolution"
).split()
_OLD_NAMES = {name.lower(): name for name in _V1_TYPES} | {
    "softmaxloss": "SoftmaxWithLoss",
    "conv": "Convolution",
    "pool": "Pooling",
    "images": "ImageData",
}

_V0_RENAMED = {"kernelsize": "kernel_size", "biasterm": "bias_term", "batchsize": "batch_size"}
_V0_TRANSFORM = {"scale": "scale", "meanfile": "mean_file", "cropsize": "crop_size", "mirror": "mirror"}
_V0_BLOCKS = {
    "Convolution": "convolution_param",
    "InnerProduct": "inner_product_param",
    "Pooling": "pooling_param",
    "Dropout": "dropout_param",
    "LRN": "lrn_param",
    "Concat": "concat_param",
    "Data": "data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
    "InfogainLoss": "infogain_loss_param",
}
_TRAINING_ONLY = ("blobs_lr", "weight_decay")


def upgraded(layers: list[tuple[Message, int]], complain: Complain) -> list[tuple[Message, int]]:
    """The current form of each `layers` block, with its line."""
    return _without_padding_layers([(_from_v1(_from_v0(layer)), line) for layer, line in layers], complain)


def _type_name(old: str) -> str:
    if old.isdecimal() and len(old) < 3 and int(old) < len(_V1_TYPES):
        return _V1_TYPES[int(old)]
    return _OLD_NAMES.get(old.replace("_", "").lower(), str(old))


def _from_v0(layer: Message) -> Message:
    inner = layer.block("layer")
    if not inner:
        return layer
    block = _V0_BLOCKS.get(_type_name(inner.text("type")))
    result = Message(field for field in layer if field.name != "layer")
    parameters = Message()
    transform = Message()
    for field in inner:
        if field.name in _V0_TRANSFORM:
            transform.append(field._replace(name=_V0_TRANSFORM[field.name]))
        elif block is None or field.name in ("name", "type", "blobs", *_TRAINING_ONLY):
            result.append(field)
        else:
            parameters.append(field._replace(name=_V0_RENAMED.get(field.name, field.name)))
    for name, fields in ((block, parameters), ("transform_param", transform)):
        if name and fields:
            result.append(Field(name, fields, fields[0].line))
    return result


def _from_v1(layer: Message) -> Message:
    result = Message()
    modes = iter(layer.named("blob_share_mode"))
    for field in layer:
        if field.name == "type" and isinstance(field.value, str):
            result.append(field._replace(value=_type_name(field.value)))
        elif field.name == "param" and isinstance(field.value, str):
            mode = next(modes, Field("", Word("STRICT"), field.line))
            spec = Message([field._replace(name="name"), mode._replace(name="share_mode")])
            result.append(field._replace(value=spec))
        elif field.name not in ("blob_share_mode", *_TRAINING_ONLY):
            result.append(field)
    return result


def _without_padding_layers(layers: list[tuple[Message, int]], complain: Complain) -> list[tuple[Message, int]]:
    """V0's `padding` layer becomes the `pad` of the convolution or pooling that reads it."""
    paddings: dict[str, Message] = {}
    kept = []
    for layer, line in layers:
        if layer.text("type") == "padding":
            paddings[layer.text("top")] = layer
            continue
        for index, field in enumerate(list(layer)):
            if field.name == "bottom" and isinstance(field.value, str) and field.value in paddings:
                padding = paddings[field.value]
                if layer.text("type") not in ("Convolution", "Pooling"):
                    cause = "reads a padding layer, which only a conv or pool layer may do"
                    complain(line, f"layer {quoted(layer.text('name'))} {cause}")
                layer[index] = field._replace(value=padding.text("bottom"))
                block = layer.block(_V0_BLOCKS.get(layer.text("type"), ""))
                block[:] = [entry for entry in block if entry.name != "pad"] + padding.named("pad")
        for field in layer.named("top"):
            paddings.pop(str(field.value), None)
        kept.append((layer, line))
    return kept
