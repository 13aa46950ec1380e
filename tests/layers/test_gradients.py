"""The two backward passes, against Caffe's and against finite differences."""

import numpy as np
import pytest

import caffe_bridge as cb
from caffe_bridge.load import loader
from tests.nets import assert_close, cases, normal


@pytest.mark.parametrize(
    "case", [each for each in cases("core") if (each.folder / "grads.npz").exists()], ids=lambda case: case.name
)
def test_against_caffe(case):
    [node] = loader.load(loader.Sources(case.files[0], None), cb.Options()).net.nodes
    x, grads = np.load(case.folder / "inputs.npz")["data"], np.load(case.folder / "grads.npz")
    if node.layer.type_name == "Reduction":
        p = node.layer.reduction_param
        got = cb.reduction_backward(x, grads["top_diff"], p.operation.name, p.axis, p.coeff)
    else:
        got = cb.l2norm_backward(x, grads["top_diff"])
    wanted = grads["bottom_diff"]
    # A sample of zeros has no gradient. Whether that shows as NaN or infinity depends on Caffe's BLAS.
    is_defined = np.isfinite(wanted)
    assert (np.isfinite(got) == is_defined).all()
    if x[0].size == 1 and node.layer.type_name != "Reduction":
        assert np.abs(got).max() < 1e-9 and np.abs(wanted).max() < 1e-5  # x / |x| is flat; Caffe's value is rounding
    else:
        assert_close(got[is_defined], wanted[is_defined])


def finite_differences(function, x, dy, step=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([np.sum((function(x + each) - function(x - each)) * dy) / (2 * step) for each in steps], x.shape)


@pytest.mark.parametrize("operation", ["SUM", "ASUM", "SUMSQ", "MEAN"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reduction_against_finite_differences(operation, axis):
    x = normal(2, 3, 4).astype(np.float64)
    dy = normal(*x.shape[:axis], seed=1)
    wanted = finite_differences(lambda each: cb.reduction(each, operation, axis, -1.5), x, dy)
    assert_close(cb.reduction_backward(x, dy, operation, axis, -1.5), wanted, 1e-6)


@pytest.mark.parametrize("axes", [None, [1]])
@pytest.mark.parametrize("constants", [{}, {"epsilon": 0.3}, {"floor": 3.0}, {"floor": 50.0}, {"offset": 0.2}])
def test_l2norm_against_finite_differences(axes, constants):
    x, dy = normal(2, 3, 4).astype(np.float64), normal(2, 3, 4, seed=1)
    wanted = finite_differences(lambda each: cb.l2norm(each, axes, **constants), x, dy)
    assert_close(cb.l2norm_backward(x, dy, axes, **constants), wanted, 1e-6)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(cb.BridgeError, match="dy must have"):
        cb.reduction_backward(normal(2, 3), normal(3), axis=1)
    with pytest.raises(cb.BridgeError, match="dy must have"):
        cb.l2norm_backward(normal(2, 3), normal(3))
