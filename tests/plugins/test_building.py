"""The plugins inside the real TensorRT-RTX, which builds engines with no GPU."""

import gc
import subprocess
import sys

import pytest

from caffe_bridge_plugins import PluginError, register
from caffe_bridge_plugins.cuda import driver
from caffe_bridge_plugins.operations import PLUGINS, L2Norm, PSROIPooling, Reduction, ROIPooling, SelectBoxes
from tests.plugins.trt_tools import create, creator_of, description, model_of, registered

NORM = L2Norm((1,), 0.25, 0.5, 0.125)
SELECT = SelectBoxes(0.25, 0.5, 0.75, 1.0, 5, -1)
CASES = [
    (NORM, [(2, 8, 3, 3)], "float32", (2, 8, 3, 3)),
    (L2Norm((1, 2), 0.0, 0.0, 0.0), [(None, 8, None)], "float16", (-1, 8, -1)),
    (Reduction(2, 1, -0.5), [(None, 8, 3)], "float32", (-1,)),
    (Reduction(3, 0, 2.0), [(4, 8)], "float16", ()),
    (Reduction(3, 0, 2.0), [(None, 8)], "float32", ()),
    (ROIPooling((2, 3), 0.0625), [(1, 8, None, None), (None, 5)], "float32", (-1, 8, 2, 3)),
    (PSROIPooling(3, 2, 0.0625), [(1, 18, 9, 9), (7, 5)], "float32", (7, 2, 3, 3)),
    (SELECT, [(None, 1, 20, 4), (None, 3, 20)], "float32", (-1, 15)),
    (SELECT, [(2, 3, None, 4), (2, 3, None)], "float32", (2, -1)),
    (SelectBoxes(0.25, 0.5, 1.0, 0.0, -1, 7), [(2, 3, 20, 4), (2, 3, 20)], "float32", (2, 7)),
]


@pytest.fixture(scope="module")
def runtime():
    return registered("rtx")


@pytest.fixture(scope="module")
def logger(runtime):
    return runtime.module.Logger(runtime.module.Logger.ERROR)


def build(runtime, logger, model):
    """The parsed network's layer types and output shape, and the engine; None where TensorRT refuses the model."""
    trt = runtime.module
    builder = trt.Builder(logger)
    network = builder.create_network(runtime.network_flags)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        return None
    config = builder.create_builder_config()
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        profile.set_shape(tensor.name, *([bound if size < 0 else size for size in tensor.shape] for bound in (1, 4, 9)))
    config.add_optimization_profile(profile)
    assert "RTX" in runtime.target(config, None)
    engine = builder.build_serialized_network(network, config)
    layers = [network.get_layer(index).type for index in range(network.num_layers)]
    return engine and (layers, tuple(network.get_output(0).shape), bytes(engine))


def test_every_plugin_has_a_case():
    assert {type(case[0]) for case in CASES} == set(PLUGINS)


@pytest.mark.parametrize(("operation", "shapes", "dtype", "expected"), CASES, ids=lambda value: str(value)[:24])
def test_a_node_becomes_a_plugin_layer_in_an_engine(runtime, logger, capfd, operation, shapes, dtype, expected):
    layers, shape, engine = build(runtime, logger, model_of(operation, shapes, dtype))
    assert layers.count(runtime.module.LayerType.PLUGIN_V3) == 1
    assert shape == expected
    assert b"format_version" in engine
    # TensorRT only prints an exception from the workspace or serialising methods, and goes on.
    assert "Exception" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of(NORM, [(2, 8)], format_version=2), "caffe_bridge::L2Norm: its fields are in format 2"),
        (model_of(NORM, [(2, 8)], epsilon=None), "the field epsilon is missing"),
        (model_of(NORM, [(2, 8)], epsilon=[1.0, 2.0]), "the field epsilon must hold one value"),
        (model_of(NORM, [(2, 8)], axes=[1.0]), "the field axes must hold integers"),
        (model_of(NORM, [(2, 8, 2, 2)], axes=[1, 3]), "axes must be consecutive"),
        (model_of(NORM, [(8,)]), "out of range for an input of rank 1"),
        (model_of(SELECT, [(2, 2, 9, 4), (2, 3, 9)]), "boxes must be [N, 1 or C, P, 4]"),
        (model_of(ROIPooling((2, 2), 1.0), [(1, 2, 3, 3), (4, 5)], "float16"), "it takes 2 input(s) of float32"),
        (model_of(PSROIPooling(3, 2, 1.0), [(1, 17, 9, 9), (7, 5)]), "18 channels, but is 1x17x9x9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_node_is_refused_with_its_cause(runtime, logger, capfd, model, message):
    assert build(runtime, logger, model) is None
    assert message in "".join(capfd.readouterr())


@pytest.mark.parametrize("operation", dict.fromkeys(case[0] for case in CASES), ids=lambda value: type(value).__name__)
def test_fields_survive_cloning_and_serialising(runtime, operation):
    trt = runtime.module
    plugin = create(trt, operation, trt.TensorRTPhase.BUILD).clone()
    collection = plugin.get_fields_to_serialize()
    gc.collect()
    assert (
        creator_of(trt, operation).create_plugin("node", collection, trt.TensorRTPhase.RUNTIME).operation == operation
    )


@pytest.mark.parametrize("images", [9, None])
def test_the_workspace_covers_the_largest_shape(runtime, logger, monkeypatch, images):
    sizes = []
    rule = SelectBoxes.workspace_bytes
    monkeypatch.setattr(SelectBoxes, "workspace_bytes", lambda *arguments: sizes.append(rule(*arguments)) or sizes[-1])
    assert build(runtime, logger, model_of(SELECT, [(images, 1, 20, 4), (images, 3, 20)]))
    assert set(sizes) == {9 * 3 * (20 * 12 + 4)}


def test_the_run_time_methods_that_the_bindings_demand_are_there(runtime):
    """A build with no GPU calls none of these, and TensorRT's Python bindings have no default for any."""
    plugin = create(runtime.module, NORM)
    assert {"attach_to_context", "set_tactic", "on_shape_change", "enqueue"} <= set(vars(type(plugin)))
    plugin.set_tactic(0)


def test_registering_again_changes_nothing(runtime):
    registry = runtime.module.get_plugin_registry()
    before = len(registry.all_creators)
    register()
    register("rtx")
    assert len(registry.all_creators) == before


@pytest.mark.skipif(driver.gpu_problem() is None, reason="this machine has a GPU")
def test_running_with_no_gpu_is_an_error(runtime):
    tensors = [description(runtime.module, (2, 8), "float32")]
    plugin = create(runtime.module, NORM).attach_to_context(None)
    with pytest.raises(PluginError, match="caffe_bridge::L2Norm: this needs a GPU, but"):
        plugin.on_shape_change(tensors, tensors)
    with pytest.raises(PluginError, match="before on_shape_change"):
        plugin.enqueue(tensors, tensors, [256], [512], 0, 0)


def test_a_users_own_script_gets_a_plugin_layer(runtime):
    script = """
import sys
import tensorrt_rtx as trt
import caffe_bridge_plugins

caffe_bridge_plugins.register()
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network()
parser = trt.OnnxParser(network, logger)
assert parser.parse(sys.stdin.buffer.read())
print(network.get_layer(0).type.name)
"""
    result = subprocess.run([sys.executable, "-c", script], input=model_of(NORM, [(2, 8)]), capture_output=True)
    assert (result.returncode, result.stdout.split()[-1:]) == (0, [b"PLUGIN_V3"]), result.stderr
