"""The input sizes at which a model with varying shapes is checked."""

from collections.abc import Callable, Iterator, Sequence

from caffe_bridge.core.ports import Port
from caffe_bridge.core.shapes import examples
from caffe_bridge.load.net import Net
from caffe_bridge.support.errors import Refusal

Sizes = dict[str, tuple[int, ...]]

_WANTED = 3
# Odd steps find faults of rounding. The round ones are for nets whose branches meet only at a multiple of a stride.
_GROWTHS = [(1, 1), (2, 6), (1, 8), (2, 16), (1, 32), (2, 64), (1, 128), (1, 0), (2, 0)]


def _grown(ports: Sequence[Port], batch: int, side: int) -> Sizes:
    letters: dict[str, int] = {}
    return {
        port.name: tuple(
            letters.setdefault(letter, size + (batch if axis == 0 else side * (1 + axis % 2)))
            if isinstance(letter, str)
            else size
            for axis, (letter, size) in enumerate(zip(port.shape, port.example))
        )
        for port in ports
    }


def trials(ports: Sequence[Port], is_valid: Callable[[Sizes], bool]) -> Iterator[Sizes]:
    """The example sizes, and up to two larger ones that are valid."""
    seen = [_grown(ports, 0, 0)]
    yield seen[0]
    for growth in _GROWTHS:
        sizes = _grown(ports, *growth)
        if len(seen) < _WANTED and sizes not in seen and is_valid(sizes):
            seen.append(sizes)
            yield sizes


def caffe_accepts(net: Net, sizes: Sizes) -> bool:
    shapes = {blob: sizes[name] for name, blob in net.inputs.items()}
    try:
        for node in net.needed_nodes():
            shapes.update(
                zip(node.tops, map(examples, node.layer.shapes(*(shapes[bottom] for bottom in node.bottoms))))
            )
    except Refusal:
        return False
    return True
