"""What a plugin cannot do is a logged error and a failed call. The host fails any test in which it crashes or leaks."""

import re

import numpy as np
import pytest

from tests.plugins.devices import random
from tests.plugins.end_to_end import PLUGIN_CASES

INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE, NO_BINARY_FOR_GPU = 1, 2, 200, 209


def check_refusal(life, plugin, step, cause):
    assert life.failed == step, life.log
    assert re.search(f"^caffe_bridge::{plugin}: .*{cause}", life.log, re.MULTILINE), life.log


@pytest.mark.parametrize(
    ("plugin", "field", "value", "cause"),
    [
        ("L2Norm", "format_version", np.int32([99]), "format 99.*upgrade caffe-bridge"),
        ("L2Norm", "format_version", None, "format_version is missing"),
        ("L2Norm", "epsilon", np.float32([np.nan]), "epsilon"),
        ("L2Norm", "epsilon", np.float16([1]), "epsilon"),
        ("L2Norm", "axes", np.float32([1]), "axes must hold integers"),
        ("Reduction", "operation", np.int32([9]), "operation"),
        ("Reduction", "axis", np.float32([1]), "axis must hold integers"),
        ("ROIPooling", "pooled_shape", np.int32([6]), "pooled_shape must be two positive numbers"),
        ("ROIPooling", "pooled_shape", np.int32([6, 0]), "pooled_shape must be two positive numbers"),
        ("ROIPooling", "pooled_shape", np.int64([6, 2**32 + 7]), "pooled_shape"),
        ("ROIPooling", "spatial_scale", None, "spatial_scale is missing"),
        ("PSROIPooling", "group_size", np.int32([]), "group_size must hold one value"),
        ("SelectBoxes", "top_k", np.int32([-2]), "top_k"),
    ],
)
def test_a_bad_field(plugin, field, value, cause, host):
    operation, inputs, _ = PLUGIN_CASES[plugin]
    check_refusal(host.run(operation, inputs, **{field: value}), plugin, "create", cause)


@pytest.mark.parametrize(
    ("plugin", "inputs", "step", "cause"),
    [
        ("L2Norm", [random((2, 3), "int8")], "output_types", "only float32 or float16"),
        ("L2Norm", [random((2, 3))] * 3, "output_types", r"1 input\(s\) and 1 output, not 3"),
        ("L2Norm", [], "output_types", "not 0"),
        ("L2Norm", [random((2,))], "output_shapes", "ax[ei]s"),
        ("ROIPooling", [random((1, 2, 3, 3), "float16"), random((1, 5), "float16")], "output_types", "only float32"),
        ("ROIPooling", [random((1, 2, 3, 3)), random((1, 5), "float16")], "output_types", "the same type"),
        ("ROIPooling", [random((2, 3, 3)), random((1, 5))], "output_shapes", "ranks"),
        ("ROIPooling", [random((1, 2, 3, 3)), random((1, 4))], "configure", "rois must be Rx5"),
        ("PSROIPooling", [random((1, 5, 3, 3)), random((1, 5))], "configure", "4 channels"),
        ("SelectBoxes", [random((2, 1, 30, 4)), random((2, 3, 31))], "configure", "boxes must be"),
    ],
)
def test_inputs_that_do_not_fit(plugin, inputs, step, cause, host):
    check_refusal(host.run(PLUGIN_CASES[plugin][0], inputs), plugin, step, cause)


@pytest.mark.parametrize(
    ("instruction", "step", "cause"),
    [
        ("architecture 87", "on_shape_change", "GPU is sm_87.* for sm_90.*plugin-library --arch sm_87"),
        ("no_context", "on_shape_change", "no CUDA context is current"),
        ("architecture 100", "on_shape_change", "GPU is sm_100.* for sm_90"),
        (f"fail cuModuleLoadData {NO_BINARY_FOR_GPU}", "on_shape_change", "plugin-library --arch"),
        (f"fail cuModuleLoadData {INVALID_IMAGE}", "on_shape_change", r"kernels from NVRTC \d+.*upgrade the driver"),
        (f"fail cuModuleLoadData {OUT_OF_MEMORY}", "on_shape_change", "CUDA_ERROR_OUT_OF_MEMORY"),
        (f"fail cuModuleGetFunction {OUT_OF_MEMORY}", "on_shape_change", "cuModuleGetFunction failed"),
        (f"fail cuLaunchKernel {INVALID_VALUE}", "enqueue", "cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"),
    ],
)
def test_a_gpu_or_driver_that_cannot_run_it(instruction, step, cause, host):
    operation, inputs, _ = PLUGIN_CASES["ROIPooling"]
    check_refusal(host.run(operation, inputs, instruction), "ROIPooling", step, cause)
