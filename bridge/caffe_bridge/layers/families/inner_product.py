"""InnerProduct: a fully connected layer."""

from collections.abc import Callable, Iterable

from caffe_bridge.caffe.blocks import Filler
from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Shape, axis_index, count, fixed
from caffe_bridge.core.weights import Array, Weights
from caffe_bridge.layers.base import Layer, WeightSpec
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require


def absorbed_bias(weights: list[Weights], scale: Array, shift: Array) -> Weights:
    """(Wx + b) * scale + shift = (W * scale)x + (b * scale + shift); this is the second term."""
    return Weights.of(weights[1].array() * scale + shift if weights[1:] else shift)


class InnerProductParameter(Fields):
    num_output: UInt = 0
    bias_term: bool = True
    weight_filler: Filler
    bias_filler: Filler
    axis: int = 1
    transpose: bool = False


@register
class InnerProduct(Layer):
    """Flattens from `axis` and multiplies by weights of [out, in], or [in, out] with `transpose`."""

    type_name = "InnerProduct"
    is_heavy = True
    inner_product_param: InnerProductParameter

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        p = self.inner_product_param
        require(p.num_output, "inner_product_param needs a num_output above 0")
        return [(*bottoms[0][: axis_index(p.axis, bottoms[0])], p.num_output)]

    def weights(self, *bottoms: Shape) -> list[WeightSpec]:
        p = self.inner_product_param
        width = fixed(count(bottoms[0][p.axis :]), "the number of values that its weights read")
        matrix = WeightSpec((width, p.num_output) if p.transpose else (p.num_output, width), p.weight_filler, width)
        return [matrix, WeightSpec((p.num_output,), p.bias_filler)][: 1 + p.bias_term]

    def forward(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, x = self.inner_product_param, bottoms[0]
        matrix = weights[0] if p.transpose else weights[0].T
        y = x.reshape(-1, len(matrix)) @ matrix
        return [(y + weights[1] if p.bias_term else y).reshape(*x.shape[: p.axis], p.num_output)]

    def lower(self, g: Graph, bottoms: list[Value], weights: list[Weights]) -> list[Value]:
        p, x = self.inner_product_param, bottoms[0]
        axis = p.axis % x.rank
        rows = x if (axis, x.rank) == (1, 2) else g.op("Flatten", x, axis=axis)
        y = g.op("Gemm", rows, *weights, transB=int(not p.transpose))
        return [y if axis == 1 else g.reshape(y, [*g.sizes(x)[:axis], p.num_output])]

    def absorber(self, bottom: Shape) -> Callable[[list[Weights], Array, Array], list[Weights]] | None:
        def absorb(weights: list[Weights], scale: Array, shift: Array) -> list[Weights]:
            factors = scale if self.inner_product_param.transpose else scale[:, None]
            return [weights[0].times(factors), absorbed_bias(weights, scale, shift)]

        return absorb if self.inner_product_param.axis % len(bottom) == 1 else None

    def mixed_axes(self, bottom: Shape) -> Iterable[int]:
        return range(self.inner_product_param.axis % len(bottom), len(bottom))
