"""Standard TensorRT as far as wheels hold it: NVIDIA's full bindings, over its lean runtime.

The registry, the logger and `Runtime` are the real ones. No wheel holds the builder or the parser, so the libraries of
those names are stubs whose functions return null.
"""

import ctypes
import importlib
import sys

from tests.bindings import install
from tests.plugins.emulation import built

_STUBBED = {
    "nvinfer": ["createInferBuilder_INTERNAL", "getBuilderPluginRegistry"],
    "nvinfer_plugin": ["initLibNvInferPlugins"],
    "nvonnxparser": ["createNvOnnxParser_INTERNAL", "createNvOnnxParserRefitter_INTERNAL", "getNvOnnxParserVersion"],
}


def load_runtime(version):
    """The lean runtime under the bindings of this version."""
    return ctypes.CDLL(str(install.runtime_library("11" if version == "11" else "10.15")), ctypes.RTLD_GLOBAL)


def import_bindings(version):
    """Make `import tensorrt` give the bindings of this version. Only one version can be loaded in a process."""
    load_runtime(version)
    major = version.partition(".")[0]
    files = {}
    commands = []
    for library, functions in _STUBBED.items():
        files[f"{library}.cpp"] = "".join(f'extern "C" void* {name}() {{ return nullptr; }}\n' for name in functions)
        soname = f"lib{library}.so.{major}"
        commands.append(["g++", "-shared", "-fPIC", f"-Wl,-soname,{soname}", f"{library}.cpp", "-o", soname])
    for stub in built("builder-stubs", files, commands).glob("*.so.*"):
        ctypes.CDLL(str(stub))
    sys.path.insert(0, str(install.full_bindings_folder(version)))
    sys.modules["tensorrt"] = importlib.import_module("tensorrt_bindings")
    return sys.modules["tensorrt"]
