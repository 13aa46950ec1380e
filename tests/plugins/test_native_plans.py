"""The C++ operations plan exactly what the Python ones plan, and refuse what they refuse."""

import itertools
import json
import math
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_bridge_plugins.operations import (
    PLUGINS,
    L2Norm,
    PSROIPooling,
    Reduction,
    ROIPooling,
    SelectBoxes,
    fields,
    plugin_kernels,
)
from caffe_bridge_plugins.operations.launch import DEFAULT_SHARED_LIMIT, ITEM_SIZES, Buffers
from tests.plugins.native_plans import FIELD_TYPES, PACKAGE, in_cpp, in_python, library
from tests.plugins.sum_cases import column_shapes, row_shapes

numbers = st.floats(width=32, allow_nan=False)
scales = st.floats(min_value=0, width=32)
KERNEL_NAMES = {kernel.name for kernel in plugin_kernels()}


def sizes(largest_power):
    """Plans change at powers of two, so most sizes lie near one."""
    near_a_power = st.builds(
        lambda power, step: max(2**power + step, 0), st.integers(0, largest_power), st.sampled_from([0, 0, -1, 1, 2, 4])
    )
    return near_a_power | st.integers(1, 2**largest_power)


sum_shapes = st.one_of(
    st.tuples(sizes(13), sizes(17)),
    st.tuples(sizes(3), sizes(33)),
    st.tuples(sizes(4), sizes(13), sizes(11)),
    st.tuples(sizes(2), sizes(21), sizes(7)),
    st.lists(st.integers(0, 9), min_size=1, max_size=8).map(tuple),
)


@st.composite
def l2norms(draw):
    shape = draw(sum_shapes)
    start = draw(st.just(min(1, len(shape) - 1)) | st.integers(0, len(shape)))
    stop = min(start + draw(st.just(1) | st.integers(0, 8)), len(shape))
    return L2Norm(tuple(range(start, stop)), draw(numbers), draw(numbers), draw(numbers)), [shape]


@st.composite
def reductions(draw):
    shape = draw(sum_shapes)
    return Reduction(draw(st.integers(1, 4)), draw(st.integers(0, len(shape) - 1)), draw(numbers)), [shape]


@st.composite
def roi_poolings(draw):
    operation = ROIPooling((draw(st.integers(1, 15)), draw(st.integers(1, 15))), draw(scales))
    return operation, [tuple(draw(sizes(10)) for _ in range(4)), (draw(sizes(12)), 5)]


@st.composite
def ps_roi_poolings(draw):
    operation = PSROIPooling(draw(st.integers(1, 9)), draw(st.integers(1, 90)), draw(scales))
    x = (draw(sizes(4)), operation.output_dim * operation.group_size**2, draw(sizes(9)), draw(sizes(9)))
    return operation, [x, (draw(sizes(12)), 5)]


@st.composite
def selections(draw):
    limits = st.just(-1) | sizes(16)
    operation = SelectBoxes(*(draw(numbers) for _ in range(4)), draw(limits), draw(limits))
    images = draw(st.just(1) | sizes(4))
    classes = draw(st.just(1) | sizes(6))
    priors = draw(sizes(20))
    return operation, [(images, draw(st.sampled_from([1, classes])), priors, 4), (images, classes, priors)]


CASES = dict(zip(PLUGINS, (l2norms(), reductions(), roi_poolings(), ps_roi_poolings(), selections()), strict=True))
each_kind = pytest.mark.parametrize("kind", PLUGINS)


def addresses(item_size):
    offsets = st.just(0) | st.integers(0, 8).map(lambda items: items * item_size)
    return st.builds(lambda page, offset: page * 256 + offset, st.integers(1, 2**48), offsets)


def assert_equal_plans(operation, shapes, dtype, buffers):
    for tactic in range(len(operation.all_tactics) + 2):
        question = (type(operation), fields.encode(operation), shapes, dtype, buffers, tactic)
        answer = in_cpp(*question)
        assert answer.pop("allocations") == 0
        assert answer == in_python(*question)
        for name, _, _, _, shared_bytes, _ in answer["launches"]:
            assert name in KERNEL_NAMES
            assert shared_bytes <= DEFAULT_SHARED_LIMIT


@each_kind
@settings(max_examples=100, deadline=None, derandomize=True)
@given(data=st.data())
def test_plans_are_equal_byte_for_byte(kind, data):
    operation, shapes = data.draw(CASES[kind])
    dtype = data.draw(st.sampled_from(kind.dtypes))
    places = addresses(ITEM_SIZES[dtype])
    buffers = Buffers(tuple(data.draw(places) for _ in shapes), data.draw(places), data.draw(addresses(256)))
    if math.prod(shapes[0]) >= 2**36 and kind in (L2Norm, Reduction):
        # No GPU holds so much, and the grid might not fit its type.
        shapes = [tuple(min(size, 2**11) for size in shapes[0])]
    assert_equal_plans(operation, shapes, dtype, buffers)


@pytest.mark.parametrize("dtype", ITEM_SIZES)
def test_sums_are_equal_on_both_sides_of_each_threshold(dtype):
    many_channels = [(1, 40000, inner) for inner in (2, 9, 16, 17, 2048, 2049, 4096, 4097)]
    for shape in [*row_shapes(dtype), *column_shapes(dtype), *many_channels, (1024, 2**17), (1025, 2**17)]:
        for operation in (L2Norm((1,), 0, 0, 0), Reduction(4, 1, 0.75)):
            assert_equal_plans(operation, [shape], dtype, Buffers((256,), 512, 1024))


def test_selections_are_equal_on_both_sides_of_each_threshold():
    for classes, priors in itertools.product((0, 8, 9), (1024, 1025, 2048, 2049, 4096, 4097, 16384, 16385)):
        shapes = [(1, 1, priors, 4), (1, classes, priors)]
        assert_equal_plans(SelectBoxes(0, 0.5, 1, 0, -1, 9), shapes, "float32", Buffers((256, 512), 768, 1024))


def test_allocations_are_counted():
    before = library().allocations_so_far()
    library().kinds()
    assert library().allocations_so_far() > before


def assert_same_answer_or_refusal(*question):
    ours, theirs = in_cpp(*question), in_python(*question)
    if "error" in theirs:
        # The two languages print values differently, but each names the same field or input first.
        assert ours["error"].split()[0] == theirs["error"].split()[0]
    else:
        assert ours == theirs


@each_kind
@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data())
def test_wrong_and_unknown_sizes_are_judged_alike(kind, data):
    operation, shapes = data.draw(CASES[kind])
    index = data.draw(st.integers(0, len(shapes) - 1))
    shape = list(shapes[index])
    axis = data.draw(st.integers(0, len(shape) - 1))
    shape[axis : axis + 1] = data.draw(st.sampled_from([[], [-1], [3]]))
    shapes[index] = tuple(min(size, 2**11) for size in shape) if len(shapes) == 1 else tuple(shape)
    assert_same_answer_or_refusal(kind, fields.encode(operation), shapes)


SOUND = [
    (L2Norm((1, 2), 0.25, 0.5, 2.0), [(2, 3, 4)]),
    (Reduction(4, 1, 0.5), [(2, 3, 4)]),
    (ROIPooling((6, 7), 0.25), [(1, 8, 9, 10), (3, 5)]),
    (PSROIPooling(2, 2, 0.25), [(1, 8, 9, 10), (3, 5)]),
    (SelectBoxes(0.25, 0.5, 0.75, 1.0, 7, 5), [(2, 1, 9, 4), (2, 3, 9)]),
]
ODD_VALUES = [
    *(np.int32(values) for values in ([], [-2], [-1], [0], [5], [2, 1], [1, 1], [0, 3], [1, 2, 3])),
    *(np.array([2], dtype) for dtype in FIELD_TYPES),
    *(np.float32([value]) for value in (np.nan, np.inf, -np.inf, -0.5)),
    np.float64([1e39]),
    np.uint8([1]),
]


@pytest.mark.parametrize(("operation", "shapes"), SOUND, ids=[kind.__name__ for kind in PLUGINS])
def test_odd_and_missing_fields_are_judged_alike(operation, shapes):
    sound = fields.encode(operation)
    for name in sound:
        others = {other: array for other, array in sound.items() if other != name}
        assert "is missing" in in_cpp(type(operation), others, shapes)["error"]
        for values in ODD_VALUES:
            assert_same_answer_or_refusal(type(operation), {"unknown": values, name: values, **others}, shapes)


@pytest.mark.parametrize(
    ("changed", "shapes", "dtype", "message"),
    [
        ({"axis": np.int64([2**32 + 1])}, [(2, 3)], "float32", "must hold 32-bit integers"),
        ({}, [(2, 3), (2, 3)], "float32", "takes 1 input"),
        ({}, [(2, 3)], "int32", "takes no inputs of int32"),
        ({}, [(-1, 3)], "float32", "not all known"),
        ({}, [(2**50, 3)], "float32", "too large"),
        ({}, [(1, 2**40, 2**40)], "float32", "too large"),
    ],
)
def test_what_cannot_be_planned_is_refused(changed, shapes, dtype, message):
    arrays = fields.encode(Reduction(1, 1, 1.0)) | changed
    assert message in in_cpp(Reduction, arrays, shapes, dtype, Buffers((256,), 512))["error"]


def test_the_same_operations_and_fields_are_declared():
    assert json.loads(library().kinds()) == [
        [kind.__name__, [[name, FIELD_TYPES.index(dtype), []] for name, dtype in fields.declared(kind).items()]]
        for kind in PLUGINS
    ]


def test_no_argument_struct_has_padding():
    library()
    command = ["g++", "-fsyntax-only", "-Wpadded", "-Werror", "-I", PACKAGE / "kernels", "-x", "c++", "-"]
    subprocess.run(command, input='#include "arguments.h"', text=True, check=True)
