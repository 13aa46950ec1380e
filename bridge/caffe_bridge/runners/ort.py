"""An ONNX file in stock onnxruntime, on the CPU."""

from collections.abc import Iterable

import onnx
import onnxruntime

from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.core.weights import Array
from caffe_bridge.runners.base import Feeds, Runner
from caffe_bridge.support import progress
from caffe_bridge.support.errors import BridgeError


class OrtRunner(Runner):
    """With `exposed`, those inner values become outputs too, which changes what onnxruntime fuses."""

    title = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, file: OnnxFile, exposed: Iterable[str] = ()) -> None:
        self.path, self.inputs = file.path, file.inputs
        graph = file.model.graph
        inner = {name for node in graph.node for name in node.output} - {output.name for output in graph.output}
        extra = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(exposed) if name in inner]
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        source: str | bytes = str(file.path)
        if extra:
            # Protobuf merges a second message into the first, and each output then owns its memory alone.
            source = file.path.read_bytes() + onnx.ModelProto(graph=onnx.GraphProto(output=extra)).SerializeToString()
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(file.path.absolute().parent)
            )
        try:
            with progress.task("Loading the model in onnxruntime"):
                self.session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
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
