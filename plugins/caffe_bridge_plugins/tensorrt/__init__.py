"""The Python plugins, and the TensorRT runtimes that they are registered with."""
