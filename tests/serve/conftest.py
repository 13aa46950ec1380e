import logging

import pytest

from caffe_bridge.support.errors import log
from tests.triton import nets


@pytest.fixture
def repository(tmp_path):
    return tmp_path / "repository"


@pytest.fixture
def model(tmp_path):
    return nets.EMBEDDER.onnx(tmp_path)


@pytest.fixture
def notes(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    return caplog
