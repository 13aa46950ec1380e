"""Finds the nets whose result in Caffe depends on blobs sharing memory by accident."""

from collections.abc import Iterator

from caffe_bridge.core.shapes import examples
from caffe_bridge.layers.families.activations import Dropout
from caffe_bridge.layers.families.arithmetic import Eltwise
from caffe_bridge.layers.families.layout import Concat, Slice
from caffe_bridge.load.net import Blob, Net, Node
from caffe_bridge.support.errors import quoted

_REMEDY = "here it has its plain meaning, so Caffe's numbers may differ; give its top a new name to make them agree"


def accidents(net: Net) -> Iterator[tuple[Node, str]]:
    """Each layer that works in place where Caffe's result then differs from the plain meaning, with a warning."""
    last_read = {blob: index for index, node in enumerate(net.nodes) for blob in node.bottoms}
    last_read.update(dict.fromkeys(net.outputs.values(), len(net.nodes)))
    sharers: dict[Blob, list[Blob]] = {}
    for index, node in enumerate(net.nodes):
        layer = node.layer
        if not (node.bottoms and node.tops and node.place):
            continue
        bottom = node.bottoms[0]
        is_in_place = node.tops[0].name == bottom.name
        group = sharers.setdefault(bottom, [bottom])
        is_copy = isinstance(layer, Concat | Slice) and len(node.bottoms) == len(node.tops) == 1
        is_view = layer.shares_memory or is_copy or (is_in_place and isinstance(layer, Dropout) and layer.factor == 1)
        if is_in_place and not is_view:
            group[:] = [blob for blob in group if blob in last_read and last_read[blob] > index]
            if isinstance(layer, Eltwise) and layer.is_sum:
                yield node, f"Caffe zeroes {quoted(bottom.name)} before an in-place SUM reads it; {_REMEDY}"
            elif examples(bottom.shape) != examples(node.tops[0].shape):
                yield node, f"it changes the shape of {quoted(bottom.name)} in place, which Caffe garbles; {_REMEDY}"
            elif group:
                yield (
                    node,
                    f"in Caffe it also overwrites {quoted(group[0].name)}, which shares its memory and is read later; "
                    f"{_REMEDY}",
                )
        if is_view or is_in_place:
            group += node.tops
            sharers.update(dict.fromkeys(node.tops, group))
