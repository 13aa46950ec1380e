"""The shapes of a net's inputs: as declared, as the options replace them, and with the axes that may vary."""

from collections.abc import Collection, Sequence

from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import Dim, Shape, Varying, examples
from caffe_bridge.load.findings import Findings
from caffe_bridge.support.errors import quoted, suggestion

# The example size of a varying axis for which the prototxt has no number.
_USUAL_SIDE = 224
_SPATIAL_LETTERS = {3: "L", 4: "HW", 5: "DHW"}


class InputShapes:
    def __init__(self, options: Options, names: Sequence[str], cut_off: Collection[str], findings: Findings) -> None:
        self.options = options
        self.is_only_input = len(names) == 1
        self.letters: dict[str, Varying] = {}
        for name in options.input_shapes:
            if name not in names and name not in cut_off:
                remedy = suggestion(name, names, "to start the net at an inner blob, add --from")
                findings.general(f"--input-shape: the net has no input {quoted(name)}{remedy}")

    def shape(self, name: str, declared: Shape | None) -> Shape | None:
        known = None if declared is None else examples(declared)
        given = self.options.input_shapes.get(name, known)
        if given is None:
            return None
        if known is None or len(known) != len(given):
            known = (1, *[_USUAL_SIDE] * (len(given) - 1))
        return tuple(self._size(name, axis, given, known[axis]) for axis in range(len(given)))

    def _size(self, name: str, axis: int, given: Sequence[int | str], known: int) -> Dim:
        size = given[axis]
        if isinstance(size, str):
            return self.letters.setdefault(size, Varying(known, (size,), from_batch=axis == 0))
        if axis == 1 or self.options.dynamic not in ("all", "spatial" if axis else "batch"):
            return size
        letters = _SPATIAL_LETTERS.get(len(given))
        letter = "N" if axis == 0 else letters[axis - 2] if letters else f"S{axis}"
        # TensorRT takes equal names to mean equal sizes, which two inputs need not have.
        is_unique = self.is_only_input and letter not in given
        return Varying(size, (letter if is_unique else f"{name}_{letter}",), from_batch=axis == 0)
