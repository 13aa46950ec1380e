"""Each layer says what it computes and where Caffe defines it."""

import inspect
import re

import pytest

from caffe_bridge.layers import registry


@pytest.mark.parametrize("kind", registry.ours().classes, ids=lambda kind: kind.__name__)
def test_a_layers_docstring_has_its_formula_and_its_source_file(kind):
    paragraphs = [" ".join(each.split()) for each in inspect.cleandoc(kind.__doc__ or "").split("\n\n")]
    assert " = " in paragraphs[0]
    assert re.match(r"Defined in \S+\.(cpp|cu|hpp|py) .*of \S+/\S+", paragraphs[-1])
