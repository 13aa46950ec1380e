"""The parity report, as a browser sees it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from PIL import Image

import caffe_bridge
from tests.nets import Case, conv, converted, inputs, tamper

MARKUP = "<img src=x onerror=alert(1)></table><script>document.title='taken'</script>"

# The report forbids scripts, so a page of our own holds it in a frame and asks the questions.
PROBE = """<iframe src="report.html" width="1100" height="900" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    text: page.body.innerText,
    foreign: all('script, link, iframe, img:not([src^=data])').length,
    marked: all('#first-difference td').map(cell => cell.textContent),
    dots: all('.plot circle[r=\\'3\\']').map(dot => dot.getBoundingClientRect().top),
    limit: all('.plot line[stroke-dasharray]')[0].getBoundingClientRect().top,
    boxes: all('.picture rect').map(box => box.getBoundingClientRect().width),
    picture: all('.picture img').map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.fixture
def look(here):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("no chromium on PATH")

    def probe():
        (here / "probe.html").write_text(PROBE)
        quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
        quiet += " --disable-component-update --disable-sync"
        as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [
            chromium,
            "--headless",
            *quiet.split(),
            *as_root,
            f"--user-data-dir={here / 'profile'}",
            "--allow-file-access-from-files",
        ]
        page = subprocess.run(
            [*command, "--dump-dom", (here / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
        ).stdout
        return json.loads(unescape(re.search("<body>(.*)</body>", page, re.S)[1]))

    return probe


def test_a_difference_is_first_marked_and_plotted_and_markup_stays_text(look, cli, here):
    text = inputs(x=(1, 3, 8, 8)) + conv("x", "a") + conv("a", "b") + conv("b", "c")
    tamper(converted(here, text.replace('"b"', f'"{MARKUP}"')), MARKUP, lambda weights: weights * 1.05)
    assert cli("verify", "net.prototxt", "--onnx", "net.onnx", "--report", "report.html").status == 1
    page = look()
    assert page["text"].startswith("The numbers differ")
    assert (page["foreign"], page["overflow"], page["marked"][0]) == (0, 0, MARKUP)
    assert [top < page["limit"] for top in page["dots"]] == [False, True, True]
    for name in ("net.onnx", "net.prototxt"):
        assert hashlib.sha256((here / name).read_bytes()).hexdigest() in page["text"]
    assert f"numpy {np.__version__}" in page["text"]


def test_a_detectors_boxes_are_drawn_and_headroom_is_shown(look, here):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)).save("p.png")
    options = caffe_bridge.Options(precision="fp16", mean=[128], scale=[0.02])
    assert caffe_bridge.verify(
        *Case("forks/ssd_head").files, options=options, inputs="p.png", report="report.html"
    ).passed
    page = look()
    assert page["text"].startswith("The numbers match") and "Headroom" in page["text"]
    assert page["picture"] == [300] and page["boxes"] and 0 < max(page["boxes"]) <= 305
