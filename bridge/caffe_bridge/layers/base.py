"""What every layer declares: its fields, shape rule, NumPy forward and ONNX lowering. See docs/adding-a-layer.md."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from caffe_bridge.caffe.blocks import Filler, Phase
from caffe_bridge.caffe.fields import Fields
from caffe_bridge.caffe.prototxt import Message
from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import Shape
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.graph import Graph, Value

MANY = 2**31


@dataclass(frozen=True, eq=False, repr=False)
class Lineage:
    """Where a blob came from: the layer that made it, and the lineage of that layer's first bottom.

    An input has neither. The tops of one layer share one object, so `is` finds a common ancestor.
    """

    layer: Layer | None = None
    before: Lineage | None = None


@dataclass(frozen=True)
class Site:
    """What a layer may know of its place in the net.

    `stored_blobs` is None if the caffemodel does not have the layer. `sources` has the lineage of each bottom.
    """

    bottoms: tuple[str, ...]
    tops: int
    body: Message
    options: Options
    phase: Phase = Phase.TEST
    stored_blobs: int | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sources: tuple[Lineage, ...] = ()

    def has(self, block: str, *fields: str) -> bool:
        """Whether the prototxt gives this block, or with `fields`, any of them in it."""
        return any(self.body.block(block).named(name) for name in fields) if fields else bool(self.body.named(block))


@dataclass(frozen=True)
class WeightSpec:
    """One stored blob. The filler is what Caffe keeps when the caffemodel lacks the layer.

    Random weights lie near `typical` or, given `fan_in`, are scaled so that a sum of that many products is about 1.
    """

    shape: tuple[int, ...]
    filler: Filler = field(default_factory=Filler)
    fan_in: float | None = None
    typical: float = 0
    is_used: bool = True


@dataclass(frozen=True)
class Role:
    """What a bottom's values mean, so that seeded inputs suit it. `limits` bound an index, or a region."""

    kind: Literal["index", "flag", "rois", "im_info", "priors", "score", "positive"]
    limits: tuple[int, ...] = ()

    @property
    def is_exact(self) -> bool:
        """Half precision would change the meaning, not only the last digits."""
        return self.kind in ("index", "rois", "im_info", "priors")


class Layer(Fields):
    """A layer's annotated attributes are the `*_param` blocks that it reads."""

    type_name: ClassVar[str]
    fork: ClassVar[str] = "BVLC/caffe"
    limits: ClassVar[str] = ""
    bottom_count: ClassVar[tuple[int, int]] = (1, 1)
    top_count: ClassVar[tuple[int, int]] = (1, 1)

    # For a type name with several meanings: how `claims` knows this one, in words.
    recognised_by: ClassVar[str] = ""
    # For a class that stands for a Python layer: its `module` and `layer`.
    stands_for: ClassVar[tuple[str, str] | None] = None
    # It rearranges values and computes none.
    moves_only: ClassVar[bool] = False
    # Its tops are its bottom's own memory in Caffe.
    shares_memory: ClassVar[bool] = False
    # Its work is worth doing in half precision whatever casts that takes.
    is_heavy: ClassVar[bool] = False
    # The form of its rows, where their order and number can differ between back ends.
    row_kind: ClassVar[Literal["detections", "regions"] | None] = None

    _site: Site

    @property
    def site(self) -> Site:
        return self._site

    @classmethod
    def claims(cls, site: Site) -> bool:
        """Whether this class is the meaning of its type name that the files show."""
        if cls.stands_for is None:
            return True
        block = site.body.block("python_param")
        return (block.text("module"), block.text("layer")) == cls.stands_for

    def warn(self, text: str) -> None:
        self.site.warnings.append(text)

    def note(self, text: str) -> None:
        self.site.notes.append(text)

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        """The tops' shapes. Every refusal is raised here, so that `inspect` finds all that `convert` would."""
        raise NotImplementedError

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        return []

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        """Caffe's own algorithm. It never changes its arguments and never shares code with `lower`."""
        raise NotImplementedError

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        raise NotImplementedError

    def added_tops(self) -> dict[str, str]:
        """Tops that the prototxt does not name: the ending that each adds to the first top's name, and its type."""
        return {}

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        """The meaning of the bottoms that are not ordinary values, by position."""
        return {}

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        """The axes of a bottom along which one position's result depends on another's."""
        return range(1, len(bottom))

    def needs_fp32(self) -> bool:
        """Whether its arithmetic is unsafe in half precision. Constants out of range are found without this."""
        return False

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        """Whether a top may hold values that half precision cannot."""
        return self.is_wide(top, wide_bottoms)

    def is_wide(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        """The other name of `may_exceed_fp16`. A user's class may override either."""
        return any(wide_bottoms) or top in self.index_tops()

    def index_tops(self) -> Sequence[int]:
        """The tops that hold indices, which `verify` compares exactly."""
        return ()

    def makes_a_choice(self) -> bool:
        """Whether rounding in its evidence can flip its result. Such a layer's forward is `choose(evidence(...))`."""
        return self.chooses()

    def chooses(self) -> bool:
        """The other name of `makes_a_choice`. A user's class may override either."""
        return False

    def evidence(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        """The last values before the choice, from which every back end must choose alike."""
        return bottoms

    def choose(self, evidence: list[Array], weights: list[Array]) -> list[Array]:
        return self.forward(evidence, weights)

    def channel_affine(self, bottom: Shape, weights: list[Weights]) -> tuple[Array, Array] | None:
        """If all it does is scale and shift each channel of axis 1: those, in float64."""
        return None

    def absorber(self, bottom: Shape) -> Callable[[list[Weights], Array, Array], list[Weights]] | None:
        """If it can take a later scale and shift of each channel into its weights: the function that does it."""
        return None


class Elementwise(Layer):
    """One value in, one value out."""

    def apply(self, x: Array) -> Array:
        raise NotImplementedError

    def emit(self, g: Graph, x: Value) -> Value:
        raise NotImplementedError

    def check(self) -> None:
        """Refuse parameters that have no meaning."""

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        self.check()
        return [bottoms[0]]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        return [self.apply(bottoms[0])]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        return [self.emit(g, bottoms[0])]

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return ()


class Bounded(Layer):
    """Its outputs are small whatever its inputs were."""

    def may_exceed_fp16(self, top: int, wide_bottoms: Sequence[bool]) -> bool:
        return False
