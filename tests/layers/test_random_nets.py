"""Small random nets with uneven sizes and unusual parameters: the reference and onnxruntime must agree."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import caffe_bridge
from tests.nets import converted, inputs, layer, write

EXAMPLES = int(os.environ.get("RANDOM_NETS", "60"))


def next_layers(draw, bottom, top, shape, varies):
    """The text of one or two layers that suit a bottom of this shape."""
    channels, height, width = shape[1:]

    def number(low, high):
        return draw(st.integers(low, high))

    def choice(*values):
        return draw(st.sampled_from(values))

    def one(kind, block="", fields="", bottoms=bottom, tops=top):
        return layer(kind, bottoms, tops, block and f"{block}_param {{ {fields} }}")

    def convolution(kind):
        group = choice(*(size for size in (1, 2, 3) if channels % size == 0))
        kernel, dilation = [number(1, 3), number(1, 3)], [number(1, 2), number(1, 2)]
        extents = [d * (k - 1) + 1 for k, d in zip(kernel, dilation)]
        pad = [
            number(0, (e - 1) // 2) if kind == "Deconvolution" else max(number(0, 2), (e - n + 1) // 2)
            for e, n in zip(extents, (height, width))
        ]
        window = f"kernel_size: {kernel} dilation: {dilation} pad: {pad} stride: {[number(1, 3), number(1, 2)]}"
        return one(
            kind,
            "convolution",
            f"num_output: {group * number(1, 3)} group: {group} bias_term: {choice(True, False)} {window}",
        )

    def pooling():
        kernel = number(1, min(4, height)), number(1, min(4, width))
        method, stride = choice("MAX", "AVE"), [number(1, k) for k in kernel]
        return one(
            "Pooling",
            "pooling",
            f"pool: {method} kernel_h: {kernel[0]} kernel_w: {kernel[1]} stride_h: {stride[0]} stride_w: {stride[1]} "
            f"pad_h: {number(0, kernel[0] - 1)} pad_w: {number(0, kernel[1] - 1)} round_mode: "
            f"{choice('CEIL', 'FLOOR')}",
        )

    def norm_chain():
        text = one(
            "Reduction",
            "reduction",
            f"operation: {choice('ASUM', 'SUMSQ')} axis: {choice(1, 2, -1)} coeff: 0.5",
            tops=f"{top}_s",
        )
        text += one("Power", "power", "power: -0.5 shift: 0.1", f"{top}_s", f"{top}_p")
        return text + one("Scale", "scale", "axis: 0", f"{bottom} {top}_p")

    def branch():
        fields = choice("operation: MAX", "operation: PROD", "coeff: [0.5, -1]")
        return one("TanH", tops=f"{top}_t") + one("Eltwise", "eltwise", fields, f"{bottom} {top}_t")

    makers = [
        lambda: convolution("Convolution"),
        lambda: convolution("Deconvolution" if height * width < 200 else "Convolution"),
        pooling,
        pooling,
        norm_chain,
        branch,
        lambda: one("BatchNorm", "batch_norm", "eps: 0.01"),
        lambda: one(*choice(("Scale", "scale", "bias_term: true"), ("Bias", "bias", "num_axes: 0"))),
        lambda: one("LRN", "lrn", f"local_size: {choice(1, 3, 5)} alpha: 0.3 k: 2 norm_region: {number(0, 1)}"),
        lambda: one(choice("PReLU", "ELU", "Swish", "BNLL", "AbsVal", "Sigmoid", "L2Normalize", "Flip")),
        lambda: one("ReLU", "relu", "negative_slope: -0.2"),
        lambda: one("GRN", "grn", "bias: 0.1"),
        lambda: (
            one(
                "MVN",
                "mvn",
                f"eps: 0.1 normalize_variance: false across_channels: {choice(True, False)}",
                tops=f"{top}_m",
            )
            + one("Eltwise", bottoms=f"{bottom} {top}_m")
        ),
        lambda: one("Softmax", "softmax", f"axis: {choice(1, 2, -1)}"),
        lambda: one("Concat", "concat", f"axis: {number(1, 3)}", f"{bottom} {bottom}"),
        lambda: (
            one("Tile", "tile", f"axis: {number(1, 3)} tiles: 2", tops=f"{top}_t")
            + one("Crop", "crop", "axis: 1", f"{top}_t {bottom}")
        ),
        lambda: one("Permute", "permute", "order: [0, 1, 3, 2]" if varies else "order: [0, 3, 1]"),
        lambda: one("Interp", "interp", choice("zoom_factor: 2", "shrink_factor: 2", "height: 4 width: 3")),
        lambda: one("Reshape", "reshape", "shape { dim: [0, 0, -1, 1] }"),
    ]
    return choice(*makers)()


@pytest.mark.parametrize("dynamic", [None, "all"])
@settings(
    max_examples=EXAMPLES, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
@given(data=st.data())
def test_reference_and_onnxruntime_agree(dynamic, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("net")
    shape = tuple(data.draw(st.integers(1, most)) for most in (3, 6, 11, 13))
    text = inputs(b0=shape)
    for depth in range(data.draw(st.integers(2, 6))):
        text += next_layers(data.draw, f"b{depth}", f"b{depth + 1}", shape, dynamic)
        found = caffe_bridge.inspect(*write(folder, text))
        assert not found.obstacles
        [shape] = found.outputs.values()
    converted(folder, text, dynamic=dynamic)
    result = caffe_bridge.verify(*write(folder, text), onnx=folder / "net.onnx")
    assert result.passed, f"{result.first_difference}\n{text}"
