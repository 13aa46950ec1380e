"""The backends that this server lacks: their configurations are read by Triton's own schema, and are not served."""

import importlib.util

import pytest
from google.protobuf import text_format

import caffe_bridge
from caffe_bridge.serve.triton.config import DATA_TYPES
from tests.triton import nets
from tests.triton.install_server import FOLDER, SCHEMA

PICTURE = {"data": ("TYPE_FP32", [3, 8, 8], None)}
CASES = {
    "embedder": (nets.EMBEDDER, 16, {**PICTURE, "embedding": ("TYPE_FP32", [5], None)}),
    "energy": (nets.ENERGY, 16, {**PICTURE, "energy": ("TYPE_FP32", [1], [])}),
    "detector": (
        nets.DETECTOR,
        16,
        {**PICTURE, "boxes": ("TYPE_FP32", [12, 6], None), "boxes_count": ("TYPE_INT32", [1], None)},
    ),
    "features": (
        nets.FEATURES,
        16,
        {"data": ("TYPE_FP32", [3, -1, -1], None), "features": ("TYPE_FP32", [2, -1, -1], None)},
    ),
    "odd": (
        nets.ODD.but(dynamic=None, input_type="uint8", layout="nhwc"),
        0,
        {nets.ODD_INPUT: ("TYPE_UINT8", [1, 8, 8, 3], None), nets.ODD_OUTPUT: ("TYPE_FP32", [1, 5], None)},
    ),
}


@pytest.fixture(scope="module")
def schema():
    # Loaded by its path, since importing the client's package needs gRPC.
    spec = importlib.util.spec_from_file_location("model_config_pb2", FOLDER / SCHEMA)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def packaged(model, schema):
    folder = caffe_bridge.package(model, output=model.parent / "repository").folder
    return text_format.Parse((folder / "config.pbtxt").read_text(encoding="utf-8"), schema.ModelConfig())


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
@pytest.mark.parametrize("name", CASES)
def test_the_schema_reads_what_was_meant(name, backend, schema, tmp_path):
    net, batch, tensors = CASES[name]
    model = nets.as_standard_tensorrt(net.engine(tmp_path, name)) if backend == "tensorrt" else net.onnx(tmp_path, name)
    config = packaged(model, schema)
    assert (config.name, config.backend, config.max_batch_size) == (name, backend, batch)
    assert config.HasField("dynamic_batching") == bool(batch)
    assert tensors == {
        each.name: (
            schema.DataType.Name(each.data_type),
            list(each.dims),
            list(each.reshape.shape) if each.HasField("reshape") else None,
        )
        for each in (*config.input, *config.output)
    }


def test_an_engine_in_the_python_backend_asks_for_a_gpu(schema, tmp_path):
    config = packaged(nets.EMBEDDER.engine(tmp_path), schema)
    assert config.backend == "python"
    assert [group.kind for group in config.instance_group] == [schema.ModelInstanceGroup.KIND_GPU]


def test_onnxruntimes_cuda_provider_has_tf32_off(schema, tmp_path):
    config = packaged(nets.EMBEDDER.onnx(tmp_path), schema)
    [accelerator] = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (accelerator.name, dict(accelerator.parameters)) == ("cuda", {"use_tf32": "0"})


def test_every_type_is_one_of_tritons(schema):
    assert set(DATA_TYPES.values()) <= set(schema.DataType.keys())
