"""`verify` on a folder or an iterable."""

import gc
import json
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest
from PIL import Image

import caffe_bridge
from caffe_bridge import BridgeError, Options
from tests.nets import DIGITS, conv, converted, inputs, layer, normal, write
from tests.parity.mutants import insert_after
from tests.parity.tools import PICTURES, verified

NET = inputs(x=(1, 3, 16, 16)) + conv("x", "a") + layer("ReLU", "a", "b") + conv("b", "y")


def save(folder, **factors):
    folder.mkdir()
    for name, factor in factors.items():
        np.save(folder / f"{name}.npy", normal(1, 3, 16, 16) * factor)


def test_the_worst_sample_is_named(cli, here):
    model = converted(here, NET)
    insert_after(model, "b", "Min", np.float32(20))
    onnx.save(model, "net.onnx")
    save(here / "in", a=1, b=30, c=500, d=1)
    result = cli("verify", "net.prototxt", "--onnx", "net.onnx", "--input", "in")
    assert result.status == 1 and "Worst sample: c.npy" in result.out
    assert result.out.splitlines()[-1].startswith('First difference: layer "b"') and result.out.endswith("c.npy)\n")


def test_headroom_is_the_least_over_all_samples(here):
    files = write(here, NET)
    options = Options(precision="fp16", random_weights=True)
    save(here / "fits", a=1, b=100, c=3)
    together = caffe_bridge.verify(*files, options=options, inputs="fits")
    alone = caffe_bridge.verify(*files, options=options, inputs="fits/b.npy")
    assert together and together.samples == 3
    assert [blob.headroom for blob in together.comparisons[0].blobs] == [
        blob.headroom for blob in alone.comparisons[0].blobs
    ]
    save(here / "overflows", a=1, b=1e5, c=3)
    result = caffe_bridge.verify(*files, options=options, inputs="overflows")
    assert not result and result.worst_sample == "b.npy" and "a" in result.keep_fp32


def test_a_broken_picture_is_named_and_loses_no_work(cli, here):
    shutil.copytree(PICTURES, "in")
    (here / "in/broken.png").write_bytes((PICTURES / "three.png").read_bytes()[:60])
    result = cli("verify", *DIGITS, "--to", "left_embedding", "--input", "in", "--json", "--report", "report.html")
    found = json.loads(result.out)
    assert result.status == 2 and found["passed"] and found["samples"] == 3
    assert "broken.png" in found["left_out"][0] and "broken.png" in (here / "report.html").read_text()


def test_a_sample_that_caffe_would_refuse_is_left_out(here):
    converted(here, inputs(x=(1, 1, 8, 8)) + conv("x", "y", 1, "kernel_size: 5"), dynamic="all")
    result = verified(inputs=iter([normal(1, 1, 9, 9), normal(1, 1, 3, 3), normal(1, 1, 6, 7)]))
    assert result and result.samples == 2 and result.left_out[0].startswith("sample 1: ")


def test_pictures_in_memory_are_samples_and_reach_the_report(here):
    pictures = (Image.open(path) for path in sorted(PICTURES.iterdir()))
    result = caffe_bridge.verify(*DIGITS, options=Options(to_blobs="left_embedding"), inputs=pictures, report="r.html")
    assert result and result.samples == 3 and "data:image/png" in (here / "r.html").read_text()


def test_expected_outputs_are_for_one_input(here):
    converted(here, NET)
    save(here / "in", a=1)
    with pytest.raises(BridgeError, match="for one input"):
        verified(inputs="in", expected={"y": normal(1, 4, 16, 16)})


def test_memory_does_not_grow_with_the_samples(here):
    converted(here, NET)
    held = []

    def samples():
        for number in range(140):
            if number in (20, 139):
                # Garbage and Python's free lists come and go with the collector, and are not held.
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])
            yield normal(1, 3, 16, 16, seed=number)

    tracemalloc.start()
    try:
        assert verified(inputs=samples()).samples == 140
    finally:
        tracemalloc.stop()
    # Keeping one input or one set of results for each sample would take far more.
    assert held[1] - held[0] < 120_000
