"""The range of shapes for which an engine is built."""

from collections.abc import Mapping, Sequence

from caffe_bridge.core.ports import Port, Range
from caffe_bridge.core.shapes import show
from caffe_bridge.support.errors import BridgeError, quoted, suggestion

Shapes = Mapping[str, Sequence[int]]

_LARGEST_BATCH = 16


def profile(ports: Sequence[Port], least: Shapes, usual: Shapes, most: Shapes) -> dict[str, Range]:
    """Unless told, a batch runs from 1 to 16 and any other axis from its example size to twice that."""
    lows, middles, highs = (
        _sizes(ports, option, shapes)
        for option, shapes in (("--min-shape", least), ("--opt-shape", usual), ("--max-shape", most))
    )
    bounds: dict[str, tuple[int, int, int]] = {}
    for port in ports:
        for axis, (letter, known) in enumerate(zip(port.shape, port.example)):
            if isinstance(letter, str) and letter not in bounds:
                middle = middles.get(letter, min(max(known, lows.get(letter, 1)), highs.get(letter, 2**31)))
                low = lows.get(letter, min(known, middle) if axis else 1)
                high = highs.get(letter, max(2 * known if axis else max(known, _LARGEST_BATCH), middle))
                if not low <= middle <= high:
                    raise BridgeError(
                        f"axis {axis} of {quoted(port.name)} needs min <= opt <= max, not {low}, {middle}, {high}"
                    )
                bounds[letter] = low, middle, high
    return {
        port.name: Range(*zip(*(bounds[size] if isinstance(size, str) else (size,) * 3 for size in port.shape)))
        for port in ports
        if port.varies
    }


def _sizes(ports: Sequence[Port], option: str, shapes: Shapes) -> dict[str, int]:
    """What one option says of each named axis."""
    by_name, sizes = {port.name: port for port in ports}, dict[str, int]()
    for name, shape in shapes.items():
        if name not in by_name:
            raise BridgeError(f"{option}: the model has no input {quoted(name)}{suggestion(name, by_name)}")
        port = by_name[name]
        if not port.accepts(tuple(shape)) or not all(isinstance(size, int) and 0 < size < 2**31 for size in shape):
            remedy = "only the letters can change" if port.varies else "convert with --dynamic to let it vary"
            raise BridgeError(
                f"{option}: {quoted(name)} is {show(port.shape)}, so it cannot be {show(shape)}; {remedy}"
            )
        for letter, size in zip(port.shape, shape):
            if isinstance(letter, str) and sizes.setdefault(letter, size) != size:
                raise BridgeError(
                    f"{option}: the axis {letter} is given as both {sizes[letter]} and {size}; make them equal"
                )
    return sizes
