"""The engine runner over pycuda. tests/bindings has the rest of its tests, which need no pycuda."""

from caffe_bridge.runners.device import Device
from tests.driver import engine_double
from tests.driver.runner_checks import check_that_only_new_shapes_are_bound


def test_a_second_run_at_the_same_shapes_sets_no_shape_or_address(here, monkeypatch):
    engine_double.stand_in(monkeypatch)
    check_that_only_new_shapes_are_bound(Device)
