"""A net's `layers` and their weights: carrying them over to a newly loaded net, and saving them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from caffe_bridge.pycaffe import io
from caffe_bridge.pycaffe.blobs import WeightsBlob
from caffe_bridge.pycaffe.proto import caffe_pb2
from caffe_bridge.support import files

Params = Mapping[str, list[WeightsBlob]]


@dataclass(frozen=True)
class Layer:
    type: str
    blobs: list[WeightsBlob]


def carry_over(earlier: Params, loaded: Params, not_in_file: Collection[str]) -> None:
    """Puts the earlier blobs, which the program may hold, in the loaded ones' places, with the file's values if any."""
    for name, blobs in loaded.items():
        for position, (new, old) in enumerate(zip(blobs, earlier.get(name, ()))):
            if new.shape == old.shape:
                new.parameter.take_over(old.parameter, keeps_values=name in not_in_file)
                old.parameter = new.parameter
                blobs[position] = old


def save(path: Path, net_name: str, layers: Mapping[str, Layer]) -> None:
    """Writes a caffemodel."""
    stored = caffe_pb2.StoredNet(name=net_name)
    for name, layer in layers.items():
        stored.layer.add(name=name, type=layer.type, blobs=[io.array_to_blobproto(each.data) for each in layer.blobs])
    with files.replacing(path) as file:
        file.write(stored.SerializeToString())
