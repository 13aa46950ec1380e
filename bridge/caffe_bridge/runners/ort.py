"""An ONNX file in stock onnxruntime, on the CPU."""

from collections.abc import Iterable

import onnx
import onnxruntime

from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.core.weights import Array
from caffe_bridge.runners.base import Feeds, Runner
from caffe_bridge.support import files, progress
from caffe_bridge.support.errors import BridgeError


class OrtRunner(Runner):
    """With `exposed`, those inner values become outputs too, which changes what onnxruntime fuses.

    An INT8 file's Q/DQ nodes run as they are written: onnxruntime's own integer kernels round differently, and on
    some processors they overflow.
    """

    title = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, file: OnnxFile, exposed: Iterable[str] = (), optimize: bool = True) -> None:
        self.path = file.path
        self.inputs = file.inputs
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Threads that spin between runs would take the processor from whatever prepares the next input.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            with progress.task("Loading the model in onnxruntime"):
                self.session = _session(file, _inner_values(file.model.graph, exposed), options)
        except Exception as error:  # its errors share no base class
            raise BridgeError(f"{file.path}: onnxruntime cannot load it: {error}") from error
        self.names = [output.name for output in self.session.get_outputs()]

    def run(self, feeds: Feeds) -> dict[str, Array]:
        try:
            return dict(zip(self.names, self.session.run(self.names, dict(feeds))))
        except Exception as error:
            raise BridgeError(f"{self.path}: onnxruntime cannot run it on this input: {error}") from error

    def close(self) -> None:
        self.session = None


def _inner_values(graph: onnx.GraphProto, names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    inner = {name for node in graph.node for name in node.output} - {output.name for output in graph.output}
    return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name in inner]


def _session(
    file: OnnxFile, more_outputs: list[onnx.ValueInfoProto], options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    providers = ["CPUExecutionProvider"]
    if not (more_outputs or file.data_files):
        with files.utf8_name(file.path) as name:
            return onnxruntime.InferenceSession(name, options, providers=providers)
    # Protobuf merges a second message into the first, and each output then owns its memory alone.
    addition = onnx.ModelProto(graph=onnx.GraphProto(output=more_outputs))
    options.enable_cpu_mem_arena = not more_outputs
    with files.utf8_name(file.path.parent) as folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        source = file.path.read_bytes() + addition.SerializeToString()
        return onnxruntime.InferenceSession(source, options, providers=providers)
