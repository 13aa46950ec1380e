"""Small nets for tests, and the golden cases."""

import json
from pathlib import Path

import numpy as np
import onnx

import caffe_bridge
from models import caffemodel_writer

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
DIGITS = ROOT / "models/digits/digits.prototxt", ROOT / "models/digits/digits.caffemodel"


class Case:
    def __init__(self, name):
        self.name, self.folder = name, CASES / name
        self.spec = json.loads((self.folder / "case.json").read_text())
        usual = ["net.prototxt", *(path.name for path in self.folder.glob("weights.caffemodel*"))]
        self.files = [self.folder / name for name in self.spec.get("files", usual)]
        self.options = [
            self.folder / each if (self.folder / each).is_file() else each for each in self.spec.get("options", [])
        ]

    def pairs(self):
        """Each inputs file, with Caffe's outputs under the names that we give them."""
        for path in sorted(self.folder.glob("inputs*.npz")):
            inputs, outputs = np.load(path), np.load(path.with_name(path.name.replace("inputs", "outputs")))
            yield path, {name + "_out" * (name in inputs): value for name, value in outputs.items()}


def cases(*groups):
    return [
        Case(f"{group}/{path.parent.name}") for group in groups for path in sorted(CASES.glob(f"{group}/*/case.json"))
    ]


def layer(kind, bottoms, tops, fields="", name=None):
    blobs = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ name: "{name or (tops or kind).split()[0]}" type: "{kind}" {" ".join(blobs)} {fields} }}\n'


def dims(shape):
    return " ".join(f"dim: {size}" for size in shape)


def inputs(**shapes):
    return "".join(
        layer("Input", "", name, f"input_param {{ shape {{ {dims(shape)} }} }}") for name, shape in shapes.items()
    )


def conv(bottom, top, outputs=4, fields="kernel_size: 3 pad: 1"):
    return layer("Convolution", bottom, top, f"convolution_param {{ num_output: {outputs} {fields} }}")


def write(folder, text, weights=None):
    """The file arguments of a net. `weights` maps a layer's name to its blobs."""
    (folder / "net.prototxt").write_text(text, encoding="utf-8")
    if weights is None:
        return [folder / "net.prototxt"]
    caffemodel_writer.write(folder / "net.caffemodel", weights.items())
    return [folder / "net.prototxt", folder / "net.caffemodel"]


def converted(folder, text, weights=None, **options):
    """The ONNX model of a net, whose weights are random unless given."""
    chosen = caffe_bridge.Options(random_weights=weights is None, **options)
    caffe_bridge.convert(*write(folder, text, weights), output=folder / "net.onnx", options=chosen)
    onnx.checker.check_model(folder / "net.onnx", full_check=True)
    return onnx.load(folder / "net.onnx")


def both_results(folder, text, feeds, weights=None, **options):
    """The outputs of the reference and of onnxruntime."""
    converted(folder, text, weights, **options)
    chosen = caffe_bridge.Options(random_weights=weights is None, **options)
    return caffe_bridge.run(*write(folder, text, weights), inputs=feeds, options=chosen), caffe_bridge.run(
        folder / "net.onnx", inputs=feeds
    )


def tamper(model, node_name, change, position=1):
    [node] = [node for node in model.graph.node if node.name == node_name]
    [tensor] = [each for each in model.graph.initializer if each.name == node.input[position]]
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(change(onnx.numpy_helper.to_array(tensor))), tensor.name))
    onnx.save(model, "net.onnx")


def op_types(model):
    return [node.op_type for node in model.graph.node]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(got, wanted, tolerance=1e-4):
    """Independent of `verify`: equal shapes, and each value near for its tensor's scale."""
    wanted = np.asarray(wanted)
    assert got.shape == wanted.shape
    scale = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)
