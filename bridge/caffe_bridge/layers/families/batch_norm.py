"""BatchNorm, whose blobs Caffe, NVIDIA's fork and Intel's fork each store in their own way."""

import enum
import functools
from typing import Annotated

import numpy as np

from caffe_bridge.caffe.blocks import Filler, Phase
from caffe_bridge.caffe.fields import Fields, SwitchedOff, UInt
from caffe_bridge.caffe.stored import StoredBlob
from caffe_bridge.core.shapes import Shape
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import WeightSpec
from caffe_bridge.layers.families.normalization import (
    ChannelNormalization,
    lower_standardised,
    per_channel,
    standardised,
)
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require

# cuDNN takes no smaller epsilon, so NVCaffe raises any to this.
_NVCAFFE_LEAST_EPS = 1e-5


class BatchNormParameter(Fields):
    use_global_stats: bool | None = None
    moving_average_fraction: float = 0.999
    eps: float = 1e-5
    update_global_stats: bool = False
    # NVCaffe's. Either filler also switches the scale and the bias on.
    scale_bias: bool | None = None
    scale_filler: Filler | None = None
    bias_filler: Filler | None = None
    # Intel's.
    use_weight_bias: bool | None = None
    bias_term: bool | None = None
    filler: Filler | None = None
    stats_batch_size: UInt = 0
    relu: Annotated[bool, SwitchedOff("applies a ReLU to the result")] = False
    # Synopsys'. With false, the divisor is sqrt(variance) + eps, as in Darknet.
    add_eps_before_sqrt: bool = True
    # happynear/caffe-windows'.
    disable_mean: Annotated[bool, SwitchedOff("leaves the mean in")] = False
    disable_variance: Annotated[bool, SwitchedOff("does not divide by the deviation")] = False


class Order(enum.Enum):
    """What each stored blob is. The statistics are stored times the factor; a spare is never read."""

    CAFFE = ("mean", "variance", "factor")
    INTEL = ("mean", "variance", "factor", "scale", "bias")
    INTEL_WITHOUT_BIAS = ("mean", "variance", "factor", "scale")
    NVCAFFE = ("mean", "variance", "spare", "scale", "bias")
    DIGITS = ("scale", "bias", "mean", "variance", "spare")
    NVCAFFE_0_14 = ("scale", "bias", "spare", "mean", "variance")


@register
class BatchNorm(ChannelNormalization):
    """y = (x - mean) / sqrt(variance + eps). Both are stored times the third blob; if that is 0, both are 0.
    With the five blobs of NVCaffe, DIGITS or Intel's fork, y is then scaled and shifted.

    docs/dialects.md says how the order of five blobs is told from the files.

    Defined in src/caffe/layers/batch_norm_layer.cpp of BVLC/caffe, and in the same file of NVIDIA/caffe.
    """

    type_name = "BatchNorm"
    batch_norm_param: BatchNormParameter

    @property
    def stored(self) -> list[StoredBlob]:
        return [blob for blob in self.site.stored.blobs if blob] if self.site.stored else []

    @functools.cached_property
    def order(self) -> Order:
        p = self.batch_norm_param
        if not self.stored:
            if p.use_weight_bias:
                return Order.INTEL_WITHOUT_BIAS if p.bias_term is False else Order.INTEL
            has_fillers = p.scale_filler or (p.bias_filler and not self.shows_intel)
            return Order.NVCAFFE if p.scale_bias or has_fillers else Order.CAFFE
        if self.shows_intel:
            return {4: Order.INTEL_WITHOUT_BIAS, 5: Order.INTEL}.get(len(self.stored), Order.CAFFE)
        if len(self.stored) == 5:
            return self._order_of_five()
        return Order.NVCAFFE if p.scale_bias else Order.CAFFE

    def _order_of_five(self) -> Order:
        """The spare's place shows DIGITS' order. The two that have it third differ in which blob is the variance."""
        _, second, spare, _, last = self.stored
        # Both came with NVCaffe 0.16, which saves only its own order.
        is_recent = bool(last.raw_type or self.batch_norm_param.scale_bias)
        if last.values.size == 1 and not (spare.values.size == 1 and is_recent):
            return Order.DIGITS
        if not is_recent and _has_negatives(second.values) and not _has_negatives(last.values):
            return Order.NVCAFFE_0_14
        return Order.NVCAFFE

    @property
    def shows_intel(self) -> bool:
        engines = (self.site.body.text("engine"), self.site.body.block("batch_norm_param").text("engine"))
        has_its_fields = self.site.has("batch_norm_param", "use_weight_bias", "bias_term", "filler")
        return has_its_fields or any(engine.startswith("MKL") for engine in engines)

    @property
    def is_nvcaffes(self) -> bool:
        """OpenCV also writes raw blobs, but only in half precision."""
        is_raw = any(blob.raw_type in ("float32", "float64") for blob in self.stored)
        return "spare" in self.order.value or self.batch_norm_param.scale_bias is not None or is_raw

    @property
    def uses_batch(self) -> bool:
        """NVCaffe goes by the phase alone, and many of its deploy files say `use_global_stats: false`."""
        uses_stored = self.batch_norm_param.use_global_stats
        if uses_stored is None or self.is_nvcaffes:
            return self.site.phase is Phase.TRAIN
        return not uses_stored

    @property
    def eps(self) -> float:
        return max(self.batch_norm_param.eps, _NVCAFFE_LEAST_EPS) if self.is_nvcaffes else self.batch_norm_param.eps

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p = self.batch_norm_param
        if self.uses_batch:
            remedy = "is not supported with the batch's own statistics; set use_global_stats: true"
            require(not p.stats_batch_size, f"stats_batch_size {remedy}")
            require(p.add_eps_before_sqrt, f"add_eps_before_sqrt: false {remedy}")
        return super().shapes(*bottoms)

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        p = self.batch_norm_param
        each_channel = (self.channels(bottoms[0]),)
        # NVCaffe loads these blobs whatever their shape, and with cuDNN it saved them as 1xCx1x1.
        spec = functools.partial(WeightSpec, takes_any_shape=True)
        specs = {
            "mean": spec(each_channel, is_used=not self.uses_batch),
            "variance": spec(each_channel, typical=1, is_used=not self.uses_batch),
            "factor": spec((1,), typical=1, is_used=not self.uses_batch),
            "spare": spec((1,), typical=1, is_used=False),
            "scale": spec(each_channel, p.scale_filler or p.filler or Filler(value=1), typical=1),
            "bias": spec(each_channel, p.bias_filler or Filler()),
        }
        return [specs[meaning] for meaning in self.order.value]

    def review(self, weights: list[Weights]) -> None:
        blobs = dict(zip(self.order.value, weights))
        if self.uses_batch:
            return
        if "factor" in blobs and not blobs["factor"].array().any() and blobs["variance"].array().any():
            self.warn(
                "it has real statistics beside a third blob of 0, so they are thrown away, as in stock Caffe, and the "
                "result is probably nonsense; some versions of NVCaffe saved them so and used them as they are, and "
                "for such weights the third blob must be set to 1"
            )
        if self.order is Order.CAFFE and self.is_nvcaffes and self.batch_norm_param.use_global_stats is False:
            self.warn(
                "the files are NVCaffe's, which passes over `use_global_stats: false` at test time, so the stored "
                "statistics are used; stock Caffe would use the batch's"
            )
        if "spare" in blobs:
            self._review_order(blobs)

    def _review_order(self, blobs: dict[str, Weights]) -> None:
        """Warn where the order that was chosen is not the only one that fits the files."""
        p = self.batch_norm_param
        is_recent = bool(p.scale_bias or self.stored[0].raw_type)
        has_four_axes = len(self.stored[0].shape) == 4
        if (blobs["variance"].array() + self.eps < 0).any():
            doubt = "the variance then has negative values, so the result will hold NaN"
        elif blobs["mean"].size == 1:
            doubt = "with one channel their sizes do not show the order, so check the result"
        elif is_recent or self.order is not Order.NVCAFFE:
            return
        elif blobs["spare"].array()[0] not in (0, 1) and not p.scale_filler:
            doubt = "Intel's fork would divide the statistics by the third; if it is theirs, add use_weight_bias: true"
        elif has_four_axes and not _has_negatives(blobs["bias"]):
            doubt = "the order of NVCaffe 0.14 fits them too, so check the result"
        else:
            return
        self.warn(f"its five blobs are read as NVCaffe's {', '.join(self.order.value)}; {doubt}")

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        x = bottoms[0]
        blobs = dict(zip(self.order.value, per_channel(x, *weights)))
        if self.uses_batch:
            y = standardised(x, self.eps)
        else:
            factor = blobs["factor"].item() if "factor" in blobs else 1
            reciprocal = 1 / factor if factor else 0
            variance = blobs["variance"] * reciprocal
            is_inside = self.batch_norm_param.add_eps_before_sqrt
            deviation = np.sqrt(variance + self.eps) if is_inside else np.sqrt(variance) + self.eps
            y = (x - blobs["mean"] * reciprocal) / deviation
        if "scale" in blobs:
            y = y * blobs["scale"] + blobs.get("bias", 0)
        return [y]

    def affine(self, weights: list[Array]) -> tuple[Array, Array]:
        blobs = dict(zip(self.order.value, weights))
        mean, variance = blobs["mean"], blobs["variance"]
        if "factor" in blobs:
            mean, variance = (_divided(statistic, blobs["factor"]) for statistic in (mean, variance))
        if self.batch_norm_param.add_eps_before_sqrt:
            scale = blobs.get("scale", 1) * (variance + self.eps) ** -0.5
        else:
            scale = blobs.get("scale", 1) / (variance**0.5 + self.eps)
        return scale, blobs.get("bias", 0) - mean * scale

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        if not self.uses_batch:
            return super().lower(g, bottoms, weights)
        spread = [1] * (bottoms[0].rank - 2)
        blobs = {meaning: blob.reshape(blob.size, *spread) for meaning, blob in zip(self.order.value, weights)}
        return [lower_standardised(g, bottoms[0], self.eps) * blobs.get("scale", 1) + blobs.get("bias", 0)]


def _has_negatives(weights: Weights) -> bool:
    return bool((weights.array() < 0).any())


def _divided(statistic: Array, factor: Array) -> Array:
    return statistic / factor if factor.any() else np.zeros_like(statistic)
