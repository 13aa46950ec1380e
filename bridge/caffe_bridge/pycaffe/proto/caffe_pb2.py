"""The few of Caffe's protobuf messages that inference programs use: means, samples and SSD's label maps.

They live in a pool of their own, so they clash with no real Caffe in the same process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from caffe_bridge.pycaffe.unsupported import Unsupported

TRAIN = 0
TEST = 1

_Field = descriptor_pb2.FieldDescriptorProto

# Each field's number, name and type. A list of one type is a repeated field.
_MESSAGES: dict[str, list[tuple[int, str, str | list[str]]]] = {
    "BlobShape": [(1, "dim", ["int64"])],
    "BlobProto": [
        (1, "num", "int32"),
        (2, "channels", "int32"),
        (3, "height", "int32"),
        (4, "width", "int32"),
        (5, "data", ["float"]),
        (6, "diff", ["float"]),
        (7, "shape", "BlobShape"),
        (8, "double_data", ["double"]),
    ],
    "BlobProtoVector": [(1, "blobs", ["BlobProto"])],
    "Datum": [
        (1, "channels", "int32"),
        (2, "height", "int32"),
        (3, "width", "int32"),
        (4, "data", "bytes"),
        (5, "label", "int32"),
        (6, "float_data", ["float"]),
        (7, "encoded", "bool"),
    ],
    "LabelMapItem": [(1, "name", "string"), (2, "label", "int32"), (3, "display_name", "string")],
    "LabelMap": [(1, "item", ["LabelMapItem"])],
    # As much of LayerParameter and NetParameter as a caffemodel needs.
    "StoredLayer": [(1, "name", "string"), (2, "type", "string"), (7, "blobs", ["BlobProto"])],
    "StoredNet": [(1, "name", "string"), (100, "layer", ["StoredLayer"])],
}


def _field(number: int, name: str, kind: str | list[str]) -> descriptor_pb2.FieldDescriptorProto:
    is_repeated = isinstance(kind, list)
    type_name = kind[0] if isinstance(kind, list) else kind
    field = _Field(name=name, number=number, label=_Field.LABEL_REPEATED if is_repeated else _Field.LABEL_OPTIONAL)
    if type_name in _MESSAGES:
        field.type = _Field.TYPE_MESSAGE
        field.type_name = f".caffe.{type_name}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{type_name.upper()}")
        field.options.packed = is_repeated
    return field


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, fields in _MESSAGES.items():
        file.message_type.add(name=name, field=[_field(*each) for each in fields])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"caffe.{name}")) for name in _MESSAGES}


_CLASSES = _classes()


def __getattr__(name: str) -> Any:
    if name.endswith("Parameter"):
        return Unsupported(f"caffe_pb2.{name}")
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]
