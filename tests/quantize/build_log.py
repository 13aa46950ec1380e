"""Prints TensorRT-RTX's whole log of building an ONNX file: python -m tests.quantize.build_log MODEL.

It is a program of its own because TensorRT keeps a process's first logger.
"""

import sys

from caffe_bridge_plugins.tensorrt import runtimes


def main(path):
    runtime = runtimes.load("rtx")
    trt = runtime.module

    class Printer(trt.ILogger):
        def log(self, severity, text):
            print(text)

    logger = Printer()
    builder = trt.Builder(logger)
    network = builder.create_network(runtime.network_flags)
    parser = trt.OnnxParser(network, logger)
    assert parser.parse_from_file(path)
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    assert builder.build_serialized_network(network, config)


if __name__ == "__main__":
    main(sys.argv[1])
