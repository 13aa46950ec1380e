"""A user's program, which knows TensorRT and none of our packages: `foreign.py MODULE RUNTIME_LIBRARY STEP...`.

Each step is a method of `Program`, with any argument after "=". The steps' results and the errors that TensorRT's
logger received are printed as JSON.
"""

import _ctypes
import ctypes
import importlib
import json
import sys

import numpy as np

NAMESPACE = "caffe_bridge"


class Program:
    def __init__(self, module, runtime_library):
        ctypes.CDLL(runtime_library)
        self.trt = trt = importlib.import_module(module)
        self.errors = errors = []

        class Logger(trt.ILogger):
            def log(self, severity, message):
                if severity <= trt.ILogger.ERROR:
                    errors.append(message)

        self.logger = Logger()
        self.registry = trt.get_plugin_registry()
        self.builder = None
        self.embedded = []

    def dlopen(self, path):
        self.opened = ctypes.CDLL(path)

    def dlclose(self):
        _ctypes.dlclose(self.opened._handle)

    def register(self, path):
        function = ctypes.CDLL(path).caffe_bridge_register_plugins
        function.restype = ctypes.c_bool
        return function()

    def load_library(self, path):
        self.loaded = self.registry.load_library(path)
        return self.loaded is not None

    def deregister_library(self):
        self.registry.deregister_library(self.loaded)

    def use_a_builder(self):
        """From now on, with the builder's own registry, as trtexec does."""
        self.builder = self.trt.Builder(self.logger)
        self.registry = self.builder.get_plugin_registry()

    def embed(self, path):
        self.embedded.append(path)

    def read_engine(self):
        """From now on, with the runtime's own registry. With no GPU the engine itself does not load."""
        self.runtime = self.trt.Runtime(self.logger)
        self.registry = self.runtime.get_plugin_registry()
        with open("net.engine", "rb") as file:
            self.runtime.deserialize_cuda_engine(file.read())

    def creators(self):
        """The names of the fields of each of our plugins."""
        ours = [each for each in self.registry.all_creators if each.plugin_namespace == NAMESPACE]
        return {each.name: [field.name for field in each.field_names] for each in ours}

    def create_pooling(self, height):
        trt = self.trt
        arrays = {"format_version": np.int32([1]), "pooled_shape": np.int32([int(height), 7])}
        fields = [trt.PluginField(name, array, trt.PluginFieldType.INT32) for name, array in arrays.items()]
        scale = np.float32([0.0625])
        fields.append(trt.PluginField("spatial_scale", scale, trt.PluginFieldType.FLOAT32))
        creator = self.registry.get_creator("ROIPooling", "1", NAMESPACE)
        plugin = creator.create_plugin("pool", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
        if plugin is None:
            return None
        core = plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
        return [core.plugin_namespace, core.plugin_name, core.plugin_version]

    def build(self, model):
        """Write net.engine. Gives the number of plugin layers and the outputs' shapes, or None if it fails."""
        trt = self.trt
        builder = self.builder or trt.Builder(self.logger)
        network = builder.create_network(0)
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse_from_file(model):
            return None
        config = builder.create_builder_config()
        if self.embedded:
            config.plugins_to_serialize = self.embedded
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            return None
        with open("net.engine", "wb") as file:
            file.write(plan)
        layers = [network.get_layer(index) for index in range(network.num_layers)]
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        return {
            "plugin_layers": sum(layer.type == trt.LayerType.PLUGIN_V3 for layer in layers),
            "outputs": {output.name: list(output.shape) for output in outputs},
        }


def main(module, runtime_library, *steps):
    program = Program(module, runtime_library)
    results = []
    for step in steps:
        name, *argument = step.split("=", 1)
        results.append(getattr(program, name)(*argument))
    assert not [name for name in sys.modules if name.startswith("caffe_bridge")]
    print(json.dumps({"results": results, "errors": program.errors}))


if __name__ == "__main__":
    main(*sys.argv[1:])
