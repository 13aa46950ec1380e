"""What `verify` finds."""

from dataclasses import dataclass

from caffe_bridge.support.errors import quoted


@dataclass(frozen=True)
class Tolerance:
    """A value matches if it is within atol + rtol * (its size + the size of its blob's largest value)."""

    rtol: float
    atol: float
    min_cosine: float

    def __str__(self) -> str:
        return f"{self.rtol:g} of (the value + its blob's largest) + {self.atol:g}, and a cosine of {self.min_cosine:g}"


DEFAULT_TOLERANCES = {"fp32": Tolerance(1e-4, 1e-9, 0.99999), "fp16": Tolerance(2e-2, 1e-7, 0.999)}


@dataclass(frozen=True)
class BlobResult:
    """`needed_rtol` is the least that would pass. `headroom` is 65504 over the largest value, if held in fp16."""

    blob: str
    layer: str
    shape: tuple[int, ...]
    passed: bool
    max_error: float
    needed_rtol: float
    cosine: float
    largest: float
    nans: int = 0
    headroom: float | None = None
    detail: str = ""


def show_headroom(headroom: float | None) -> str:
    if headroom is None:
        return "fp32"
    return f"{headroom:,.0f}x" if 100 <= headroom < 1e7 else f"{headroom:.3g}x"


@dataclass(frozen=True)
class Comparison:
    """Two sides on one input."""

    title: str
    inputs: str
    blobs: tuple[BlobResult, ...]

    @property
    def passed(self) -> bool:
        return all(blob.passed for blob in self.blobs)


@dataclass(frozen=True)
class Verification:
    """`seed` is None when the inputs were given. `keep_fp32` names the layers that would cure an overflow."""

    comparisons: tuple[Comparison, ...]
    tolerance: Tolerance
    precision: str
    seed: int | None
    notes: tuple[str, ...] = ()
    keep_fp32: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    @property
    def first_difference(self) -> str | None:
        for comparison in self.comparisons:
            for blob in comparison.blobs:
                if not blob.passed:
                    source = "the given input" if self.seed is None else f"seed {self.seed}"
                    setting = f"{comparison.title}; {comparison.inputs}; {source}"
                    return f"{blob.layer}, blob {quoted(blob.blob)}: {blob.detail} ({setting})"
        return None
