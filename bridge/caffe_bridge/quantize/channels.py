"""Which channels can be rescaled without changing the net's outputs, and which must be rescaled together.

A convolution can multiply each channel that it makes by any positive factor, and the next one can divide by it.
The factor passes unchanged through ReLU, pooling, sums and concatenation, which ties the channels on their two sides
together. Any other layer, an input and an output pin their channels to a factor of 1.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from caffe_bridge.core.shapes import example
from caffe_bridge.core.weights import Array
from caffe_bridge.export.fusion import Step
from caffe_bridge.export.linear import Linear
from caffe_bridge.layers.families import activations, arithmetic, interpolation, layout, pooling, resizing
from caffe_bridge.load.net import Blob, Net

PINNED = 0

# Exact types, since a subclass may compute something else.
_CHANNEL_BY_CHANNEL = (
    activations.AbsVal,
    activations.Dropout,
    activations.PReLU,
    activations.ReLU,
    layout.Split,
    pooling.NdPooling,
    pooling.Pooling,
    interpolation.Interp,
    resizing.NearestUpsample,
)
# Past this, a blob's second axis is a flattened picture, and not worth a factor for each value.
_MOST_CHANNELS = 2**15


def channel_count(blob: Blob) -> int:
    """The size of axis 1, or 1 for a blob that is treated as a whole."""
    size = blob.shape[1] if len(blob.shape) >= 2 else 1
    return size if isinstance(size, int) and size <= _MOST_CHANNELS else 1


def has_channels(blob: Blob) -> bool:
    """Whether `channel_count` is the size of its axis 1."""
    return len(blob.shape) >= 2 and blob.shape[1] == channel_count(blob)


def ties(net: Net, steps: list[Step], linears: Mapping[Step, Linear]) -> dict[Blob, Array]:
    """A number for each channel of each blob. Channels with one number share a factor, which for PINNED is 1."""
    blobs = [*net.inputs.values(), *(top for step in steps for top in step.tops)]
    sets = _Sets(blobs)
    sets.pin([*net.inputs.values(), *net.outputs.values(), *(blob for blob in blobs if not has_channels(blob))])
    for step in steps:
        takes_factors = linears[step].channel_axis == 1 if step in linears else step.as_affine() is not None
        if not takes_factors and not _tie_through(step, sets):
            sets.pin([*step.head.bottoms, *step.tops])
    return {blob: sets.roots(blob) for blob in blobs}


class _Sets:
    """Disjoint sets of channels. A set goes by its lowest member, so that any set that holds PINNED goes by that."""

    def __init__(self, blobs: list[Blob]) -> None:
        self.members: dict[Blob, Array] = {}
        total = PINNED + 1
        for blob in blobs:
            self.members[blob] = np.arange(total, total + channel_count(blob))
            total += channel_count(blob)
        self._parents = list(range(total))

    def tie(self, blob: Blob, others: Array) -> None:
        for one, other in zip(self.members[blob].tolist(), others.tolist()):
            lower, higher = sorted((self._root(one), self._root(other)))
            self._parents[higher] = lower

    def pin(self, blobs: Iterable[Blob]) -> None:
        for blob in blobs:
            self.tie(blob, np.full(channel_count(blob), PINNED))

    def roots(self, blob: Blob) -> Array:
        return np.array([self._root(member) for member in self.members[blob].tolist()])

    def _root(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member


def _tie_through(step: Step, sets: _Sets) -> bool:
    """Tie a step's tops to its bottoms, if factors pass through it."""
    layer = step.head.layer
    bottoms = step.head.bottoms
    if len(step.nodes) > 1 or layer.makes_a_choice() or not all(map(has_channels, (*bottoms, *step.tops))):
        return False
    if _moves_channels(step):
        # The layer itself says where each channel goes, when it is run on the channels' numbers.
        numbers = [sets.members[blob].reshape(1, -1, *[1] * (len(blob.shape) - 2)) for blob in bottoms]
        for top, moved in zip(step.tops, layer.forward(numbers, [])):
            sets.tie(top, moved.ravel())
    elif type(layer) is layout.Flatten and layer.span(bottoms[0].shape) == (1, len(bottoms[0].shape)):
        values_in_channel = example(step.tops[0].shape[1]) // channel_count(bottoms[0])
        sets.tie(step.tops[0], np.repeat(sets.members[bottoms[0]], values_in_channel))
    elif scaled_bottoms := _bottoms_that_scale_the_tops(step):
        sets.pin(bottom for position, bottom in enumerate(bottoms) if position not in scaled_bottoms)
        for top in step.tops:
            for position in scaled_bottoms:
                sets.tie(top, sets.members[bottoms[position]])
    else:
        return False
    return True


def _moves_channels(step: Step) -> bool:
    layer = step.head.layer
    if type(layer) is layout.Concat or type(layer) is layout.Slice:
        return layer.axis(step.head.bottoms[0].shape) == 1
    return type(layer) is layout.ShuffleChannel


def _bottoms_that_scale_the_tops(step: Step) -> list[int]:
    """The positions of the bottoms which, multiplied together by a factor, multiply that channel of the tops."""
    layer = step.head.layer
    bottoms = step.head.bottoms
    if type(layer) in _CHANNEL_BY_CHANNEL and len(bottoms) == 1:
        return [0]
    if type(layer) is arithmetic.Eltwise and not layer.is_product:
        return list(range(len(bottoms)))
    if type(layer) is arithmetic.Scale and len(bottoms) == 2 and not layer.scale_param.bias_term:
        return [0]
    if type(layer) is arithmetic.Axpy:
        return [1, 2]
    return []
