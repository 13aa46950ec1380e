"""What the tests of layers share."""

import math

from tests.nets import assert_close, both_results, inputs, layer


def unary(kind, shape, fields="", tops="y"):
    return inputs(x=shape) + layer(kind, "x", tops, fields)


def assert_gives(here, text, feeds, wanted, weights=None, **options):
    for result in both_results(here, text, feeds, weights, **options):
        for name, value in wanted.items():
            assert_close(result[name], value)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))
