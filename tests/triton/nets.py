"""Small nets to package, and the ways to make files of them."""

from dataclasses import dataclass, replace

import caffe_bridge
from caffe_bridge import Options
from caffe_bridge.artifacts.engine_record import path_beside


@dataclass(frozen=True)
class Net:
    text: str
    options: Options

    def but(self, old="", new="", **options):
        return Net(self.text.replace(old, new), replace(self.options, **options))

    def write(self, folder, name):
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.prototxt").write_text(self.text, encoding="utf-8")
        return folder / f"{name}.prototxt"

    def onnx(self, folder, name="net"):
        caffe_bridge.convert(self.write(folder, name), output=folder / f"{name}.onnx", options=self.options)
        return folder / f"{name}.onnx"

    def engine(self, folder, name="net", **settings):
        caffe_bridge.build(self.onnx(folder, name), output=folder / f"{name}.engine", runtime="rtx", **settings)
        return folder / f"{name}.engine"

    def reference(self, folder, feeds):
        return caffe_bridge.run(self.write(folder, "reference"), inputs=feeds, options=self.options)


def as_standard_tensorrt(engine):
    """Standard TensorRT cannot build with no GPU, so an RTX engine's record is relabelled. Packaging never loads it."""
    record = replace(caffe_bridge.EngineRecord.of(engine), runtime="tensorrt", runtime_version="10.3.0")
    path_beside(engine).write_text(record.dumps())
    return engine


def _net(layers, shape="dim: 1 dim: 3 dim: 8 dim: 8", **options):
    source = f'layer {{ name: "in" type: "Input" top: "data" input_param {{ shape {{ {shape} }} }} }}'
    return Net(source + layers, Options(**{"random_weights": True, "dynamic": "batch", **options}))


EMBEDDER = _net("""
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc" inner_product_param { num_output: 5 } }
layer { name: "norm" type: "Normalization" bottom: "fc" top: "embedding" }
""")

ENERGY = _net("""
layer { name: "sum" type: "Reduction" bottom: "data" top: "energy" reduction_param { operation: SUMSQ axis: 1 } }
""")

TOTAL = ENERGY.but("axis: 1", "axis: 0")

SCALAR_ROOT = _net(
    """
layer { name: "sum" type: "Reduction" bottom: "data" top: "sum" }
layer { name: "root" type: "Power" bottom: "sum" top: "root" power_param { power: 0.5 } }
""",
    from_blobs=["sum"],
    dynamic=None,
)

FILTER = _net("""
layer { name: "keep" type: "Input" top: "keep" input_param { shape { dim: 1 dim: 1 } } }
layer { name: "filter" type: "Filter" bottom: "data" bottom: "keep" top: "kept" }
""")

FEATURES = _net(
    """layer { name: "conv" type: "Convolution" bottom: "data" top: "features"
               convolution_param { num_output: 2 kernel_size: 3 } }""",
    dynamic="all",
)

# Its input is one index a sample, and an index of 10 or more is an error.
LOOKUP = _net(
    'layer { name: "table" type: "Embed" bottom: "data" top: "row" embed_param { input_dim: 10 num_output: 3 } }',
    shape="dim: 1",
)

DETECTOR = _net(
    """
layer { name: "loc" type: "Convolution" bottom: "data" top: "loc"
        convolution_param { num_output: 4 kernel_size: 2 stride: 2 } }
layer { name: "loc_last" type: "Permute" bottom: "loc" top: "loc_last" permute_param { order: [0, 2, 3, 1] } }
layer { name: "offsets" type: "Flatten" bottom: "loc_last" top: "offsets" }
layer { name: "conf" type: "InnerProduct" bottom: "data" top: "conf" inner_product_param { num_output: 48 } }
layer { name: "scores" type: "Sigmoid" bottom: "conf" top: "scores" }
layer { name: "priors" type: "PriorBox" bottom: "loc" bottom: "data" top: "priors"
        prior_box_param { min_size: 4 variance: [0.1, 0.1, 0.2, 0.2] } }
layer { name: "boxes" type: "DetectionOutput" bottom: "offsets" bottom: "scores" bottom: "priors" top: "boxes"
        detection_output_param { num_classes: 3 code_type: CENTER_SIZE confidence_threshold: 0.7 keep_top_k: 12
                                 nms_param { nms_threshold: 0.45 } } }
""",
    detections="batched",
)

ODD_INPUT, ODD_OUTPUT = 'in/put "one" <b>&', "../出力 'é' \\ #{}\n"
ODD = EMBEDDER.but('"data"', r'"in/put \"one\" <b>&"').but('"embedding"', "\"../出力 'é' \\\\ #{}\\n\"")
