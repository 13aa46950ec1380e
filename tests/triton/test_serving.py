"""Packaged models on the real server, through its Python backend, against the NumPy reference."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import caffe_bridge
from caffe_bridge.serve.triton.backends import DEFAULT_MAX_BATCH
from caffe_bridge.support import files
from tests.nets import ROOT
from tests.triton import nets
from tests.triton.server import Refused, serving

SIZES = [1, 2, 3, 4, 6]
WAITING = {"embedder": nets.EMBEDDER, "energy": nets.ENERGY, "detector": nets.DETECTOR, "lookup": nets.LOOKUP}
AS_WRITTEN = {
    "total": nets.TOTAL,
    "odd-names_1.0": nets.ODD.but(input_type="uint8"),
    "features": nets.FEATURES,
    "scalar-input": nets.SCALAR_ROOT,
    "filter": nets.FILTER,
}
STORED = ROOT / "tests/stored/1"
NEWER = nets.EMBEDDER.but('"ReLU"', '"TanH"')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    work = tmp_path_factory.mktemp("served")

    def package(model):
        return caffe_bridge.package(model, output=work / "repository", backend="python").folder

    for name, net in WAITING.items():
        # The server then waits for a full batch, so what it joins does not depend on timing.
        config = package(net.onnx(work, name)) / "config.pbtxt"
        waiting = "dynamic_batching { max_queue_delay_microseconds: 60000000 }"
        config.write_text(config.read_text().replace("dynamic_batching { }", waiting))
    for name, net in AS_WRITTEN.items():
        package(net.onnx(work, name))

    package(nets.EMBEDDER.onnx(work, "versions"))
    newer = NEWER.onnx(work, "versions")
    onnx.save(onnx.load(newer), newer, save_as_external_data=True, location="weights.data", size_threshold=256)
    folder = package(newer)
    # What a kill leaves behind.
    shutil.copytree(folder / "1", files.scratch_name(folder / "3"))

    shutil.copytree(STORED / "repository/embedder_onnx", work / "repository/embedder_onnx")

    with serving(work / "repository", work / "server.log") as client:
        yield client


def pictures(count, height=8, width=8):
    return np.random.default_rng(count).normal(size=(count, 3, height, width)).astype(np.float32)


def together(server, model, requests):
    """Sends them all at once, and checks by the server's own statistics that they made one batch."""
    before = Counter(server.batches(model))
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = [pool.submit(server.infer, model, feeds) for feeds in requests]
    assert Counter(server.batches(model)) - before == {DEFAULT_MAX_BATCH: 1}
    return answers


def assert_same(answer, expected):
    assert answer.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(answer[name], array, rtol=1e-4, atol=1e-5, strict=True)


def test_concurrent_requests_each_get_their_own_embeddings(server, tmp_path):
    requests = [{"data": pictures(size)} for size in SIZES]
    for feeds, answer in zip(requests, together(server, "embedder", requests)):
        assert_same(answer.result(), nets.EMBEDDER.reference(tmp_path, feeds))
        np.testing.assert_allclose(np.linalg.norm(answer.result()["embedding"], axis=1), 1, rtol=1e-5)


def test_one_value_a_sample_comes_back_as_a_column(server, tmp_path):
    requests = [{"data": pictures(size)} for size in SIZES]
    for feeds, answer in zip(requests, together(server, "energy", requests)):
        assert_same(answer.result(), {"energy": nets.ENERGY.reference(tmp_path, feeds)["energy"][:, None]})


def test_concurrent_requests_each_get_their_own_boxes(server, tmp_path):
    requests, counts = [{"data": pictures(size)} for size in SIZES], set()
    for feeds, answer in zip(requests, together(server, "detector", requests)):
        assert_same(answer.result(), nets.DETECTOR.reference(tmp_path, feeds))
        counts.update(answer.result()["boxes_count"].ravel())
    assert len(counts - {0}) > 1


def test_a_bad_request_fails_alone_in_its_batch(server, tmp_path):
    indices = [np.random.default_rng(size).integers(0, 10, size).astype(np.float32) for size in SIZES]
    indices[2][1] = 99
    answers = together(server, "lookup", [{"data": each[:, None]} for each in indices])
    with pytest.raises(Refused, match="99"):
        answers[2].result()
    for good in (0, 1, 3, 4):
        assert_same(answers[good].result(), nets.LOOKUP.reference(tmp_path, {"data": indices[good]}))


def test_a_sum_over_the_batch_is_never_joined_with_another_request(server, tmp_path):
    requests = [{"data": pictures(size)} for size in SIZES]
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda feeds: server.infer("total", feeds), requests))
    for feeds, answer in zip(requests, answers):
        assert_same(answer, {"energy": nets.TOTAL.reference(tmp_path, feeds)["energy"].reshape(1)})
    assert server.batches("total") == {1: len(SIZES)}


def test_a_scalar_input_is_sent_as_one_value(server):
    assert_same(server.infer("scalar-input", {"sum": np.float32([9])}), {"root": np.float32([3])})


@pytest.mark.parametrize("keep", [[1, 0, 1], [0, 0, 0]])
def test_an_output_whose_length_depends_on_the_values(server, keep):
    feeds = {"data": pictures(3), "keep": np.float32(keep)[:, None]}
    assert_same(server.infer("filter", feeds), {"kept": feeds["data"][np.flatnonzero(keep)]})


def test_odd_names_and_bytes_reach_the_model(server, tmp_path):
    feeds = {nets.ODD_INPUT: np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8), np.uint8)}
    answer = server.infer("odd-names_1.0", feeds, outputs=[nets.ODD_OUTPUT])
    assert_same(answer, AS_WRITTEN["odd-names_1.0"].reference(tmp_path, feeds))


def test_concurrent_pictures_of_different_sizes(server, tmp_path):
    requests = [{"data": pictures(*shape)} for shape in [(1, 8, 8), (2, 5, 9), (3, 8, 8), (4, 3, 3)]]
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda feeds: server.infer("features", feeds), requests))
    for feeds, answer in zip(requests, answers):
        assert_same(answer, nets.FEATURES.reference(tmp_path, feeds))


def test_the_newest_version_is_served_with_its_external_weights(server, tmp_path):
    feeds = {"data": pictures(2)}
    assert server.call("models/versions")["versions"] == ["2"]
    assert_same(server.infer("versions", feeds), NEWER.reference(tmp_path, feeds))


def test_a_model_that_the_first_release_packaged(server):
    feeds = {"data": np.random.default_rng(0).integers(256, size=(2, 4, 6, 3), dtype=np.uint8)}
    expected = caffe_bridge.run(STORED / "embedder.onnx", inputs=feeds)
    served = server.infer("embedder_onnx", feeds)
    np.testing.assert_allclose(served["unit"], expected["unit"], rtol=2e-3)
    np.testing.assert_allclose(served["size"], expected["size"][:, None], rtol=2e-3)
