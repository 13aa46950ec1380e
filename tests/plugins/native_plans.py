"""The same questions put to the Python operations and to the C++ ones, with answers in one form."""

import ctypes
import functools
import json
from pathlib import Path

import numpy as np

import caffe_bridge_plugins
from caffe_bridge_plugins import PluginError
from caffe_bridge_plugins.operations import PLUGINS, fields
from caffe_bridge_plugins.operations.base import Numbers
from tests.plugins.emulation import H100_SHARED_LIMIT, built

PACKAGE = Path(caffe_bridge_plugins.__file__).parent
# In the order of the enums of operation.hpp. Any other field is of the type after these.
DATA_TYPES = ["float32", "float16", "int32"]
FIELD_TYPES = ["float32", "float64", "int8", "int16", "int32", "int64"]


class Field(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("type", ctypes.c_int), ("data", ctypes.c_void_p), ("count", ctypes.c_int))


@functools.cache
def library():
    paths = [*sorted((PACKAGE / "native" / "operations").glob("*.?pp")), PACKAGE / "kernels" / "arguments.h"]
    files = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in paths}
    files["native_plans.cpp"] = Path(__file__).with_suffix(".cpp").read_text()
    command = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-fPIC", "-shared"]
    command += ["-static-libstdc++", "-Wl,-Bsymbolic", "-Wl,--exclude-libs,ALL", "-o", "plans.so"]
    command += [name for name in files if name.endswith(".cpp")]
    loaded = ctypes.CDLL(str(built("plans", files, [command]) / "plans.so"))
    loaded.kinds.restype = loaded.describe.restype = ctypes.c_char_p
    return loaded


def in_cpp(kind, arrays, shapes, dtype="float32", buffers=None, tactic=0):
    received = (Field * len(arrays))()
    for field, (name, array) in zip(received, arrays.items()):
        field.name = name.encode()
        field.type = FIELD_TYPES.index(array.dtype.name) if array.dtype.name in FIELD_TYPES else len(FIELD_TYPES)
        field.data = array.ctypes.data
        field.count = array.size
    sizes = np.int64([len(shapes), *(number for shape in shapes for number in (len(shape), *shape))])
    addresses = None
    if buffers:
        addresses = (ctypes.c_uint64 * 4)(buffers.inputs[0], buffers.inputs[-1], buffers.output, buffers.workspace)
    question = (PLUGINS.index(kind), received, len(received), sizes.ctypes, DATA_TYPES.index(dtype), addresses, tactic)
    return json.loads(library().describe(*question))


def in_python(kind, arrays, shapes, dtype="float32", buffers=None, tactic=0):
    try:
        operation = fields.decode(kind, arrays)
        operation.check_sizes(shapes)
    except PluginError as error:
        return {"error": str(error)}
    saved = fields.encode(operation)
    answer = {
        "fields": [[name, FIELD_TYPES.index(array.dtype.name), list(array.tobytes())] for name, array in saved.items()],
        "output_type": DATA_TYPES.index(operation.output_dtype(dtype)),
        "output_shape": list(operation.output_shape(shapes, Numbers())),
        "tactics": list(operation.tactics(shapes, dtype)),
    }
    if buffers:
        answer["launches"] = [
            [launch.kernel.name, launch.blocks, *launch.threads, launch.shared_bytes, list(launch.arguments)]
            for launch in operation.launches(shapes, dtype, buffers, H100_SHARED_LIMIT, tactic)
        ]
        answer["workspace"] = operation.workspace_bytes(shapes)
    return answer
