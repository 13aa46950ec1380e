"""ROIPooling and PSROIPooling against the NumPy reference, on the emulator and on a GPU."""

import numpy as np
import pytest

from caffe_bridge.layers.families.detection.regions import ps_roi_pool, roi_pool
from caffe_bridge_plugins.operations import PSROIPooling, ROIPooling
from caffe_bridge_plugins.operations.regions import RegionTactic
from tests.plugins.devices import assert_close, compute, random


def regions(images, height, width, scale, count=150):
    """Boxes in, across and outside the map, with corners on halves, some inside out and some that are padding."""
    generator = np.random.default_rng(2)
    starts = generator.uniform(-0.3, 1.1, (count, 2)) * (width, height)
    corners = np.hstack([starts, starts + generator.uniform(-0.1, 0.9, (count, 2)) * (width, height)])
    corners[::3] = np.round(corners[::3] * 2) / 2
    corners /= scale
    corners[1::3] = np.round(corners[1::3] * 2) / 2
    return np.column_stack([generator.integers(-1, images + 1, count), corners]).astype(np.float32)


@pytest.mark.parametrize(("pooled_shape", "scale"), [((7, 7), 1 / 16), ((2, 3), 0.3), ((1, 1), 1.0), ((6, 14), 0.5)])
def test_roi_pooling_is_exact(device, pooled_shape, scale):
    x, rois = random((2, 3, 38, 63)) - 2, regions(2, 38, 63, scale)
    y = compute(device, ROIPooling(pooled_shape, scale), x, rois)
    np.testing.assert_array_equal(y, roi_pool(x, rois, pooled_shape, scale))


@pytest.mark.parametrize("tactic", RegionTactic, ids=lambda tactic: tactic.name)
def test_each_tactic(device, tactic):
    x, rois = random((2, 18, 19, 31)), regions(2, 19, 31, 0.3, count=21)
    y = compute(device, ROIPooling((2, 3), 0.3), x, rois, tactic=tactic)
    np.testing.assert_array_equal(y, roi_pool(x, rois, (2, 3), 0.3))
    y = compute(device, PSROIPooling(3, 2, 0.3), x, rois, tactic=tactic)
    assert_close(y, ps_roi_pool(x, rois, 3, 2, 0.3).astype(np.float64), scale=1.0)


def test_bins_are_rounded_in_float32(device):
    # In float32, 7 * (57 / 7) is a little more than 57, so Caffe's last bin takes one more column.
    x = np.arange(64, dtype=np.float32).reshape(1, 1, 1, 64)
    y = compute(device, ROIPooling((1, 7), 1.0), x, np.float32([[0, 0, 0, 56, 0]]))
    assert y[0, 0, 0, -1] == 57


def test_roi_pooling_passes_on_nan_and_infinity(device):
    x, rois = np.float32([[[[1, np.nan, -np.inf, -np.inf]]]]), np.float32([[0, 0, 0, 3, 0]])
    np.testing.assert_array_equal(compute(device, ROIPooling((1, 2), 1.0), x, rois).ravel(), [np.nan, -np.inf])


@pytest.mark.parametrize(("group", "outputs", "scale"), [(7, 2, 1 / 16), (3, 4, 0.3), (1, 1, 1.0)])
def test_position_sensitive_pooling(device, group, outputs, scale):
    x, rois = random((2, outputs * group**2, 19, 31)), regions(2, 19, 31, scale)
    y = compute(device, PSROIPooling(group, outputs, scale), x, rois)
    assert_close(y, ps_roi_pool(x, rois, group, outputs, scale).astype(np.float64), scale=1.0)


@pytest.mark.parametrize("operation", [ROIPooling((2, 2), 0.5), PSROIPooling(2, 1, 0.5)], ids=["roi", "ps_roi"])
def test_wild_regions_stay_inside_the_map(device, operation):
    x = np.ones((1, 4, 5, 6), np.float32)
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -0.5, 0, 3])
    rois = np.random.default_rng(0).choice(wild, (400, 5))
    y = compute(device, operation, x, rois)
    assert set(np.unique(y)) == {0, 1}
    assert not y[rois[:, 0] != 0].any()
    assert compute(device, operation, x, rois[:0]).shape == (0, *y.shape[1:])
