"""The README and docs/ are run and held against the code.

A page's sh and python blocks run in order in one scratch folder. A comment on the line before a block changes that:
`<!-- file: NAME -->` saves it, `<!-- not run: WHY -->` skips it, and `<!-- output -->` holds what the last one printed.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import caffe_bridge
from caffe_bridge.cli.app import app
from tests.nets import ROOT

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n)?```(\w+)\n(.*?)```", re.S)
BIN = Path(sys.executable).parent


def output_of(command, folder):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def runnable_pages():
    for page in PAGES:
        code = [code for note, kind, code in BLOCK.findall(page.read_text()) if kind in ("sh", "python") and not note]
        if code:
            marks = [pytest.mark.rtx] * any("caffe-bridge build" in each for each in code)
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(runnable_pages()))
def test_a_pages_commands_work(page, here):
    shutil.copytree(ROOT / "models", "models")
    # What the README calls the reader's own files.
    shutil.copy("models/balls/balls.prototxt", "deploy.prototxt")
    shutil.copy("models/balls/balls.caffemodel", "weights.caffemodel")
    shutil.copy("models/balls/frame.png", "photo.png")
    printed = None
    for note, kind, code in BLOCK.findall(page.read_text()):
        if note.startswith("file: "):
            (here / note.removeprefix("file: ")).write_text(code)
        elif note == "output":
            assert printed == code
        elif kind in ("sh", "python") and not note:
            printed = output_of(["bash", "-ec", code] if kind == "sh" else [sys.executable, "-c", code], here)


@pytest.mark.rtx
def test_the_readme_shows_what_the_demo_prints(here):
    def without_rounding_errors(text):
        return [re.sub(r"\d\.\d\de[-+]\d\d|(?<=\d\.\d{3})\d+", "", line) for line in text.splitlines()]

    printed = output_of(["make", "demo", f"BIN={BIN}", f"DEMO={here}", "INSTALLED="], ROOT)
    lines = iter(without_rounding_errors(printed.replace(str(here), "build/demo")))
    [shown] = [code for note, _, code in BLOCK.findall(PAGES[0].read_text()) if note == "from make demo"]
    assert [line for line in without_rounding_errors(shown) if line.strip() != "..." and line not in lines] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_page_option_and_public_name_is_mentioned():
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
    words = set(re.findall(r"[-\w]+", " ".join(page.read_text() for page in PAGES)))
    commands = typer.main.get_command(app).commands.values()
    flags = [each.opts for command in commands for each in command.params if each.opts[0].startswith("-")]
    assert flags and [each for each in flags if words.isdisjoint(each)] == []
    assert set(caffe_bridge.__all__) <= set(re.findall(r"\w+", (ROOT / "docs/python.md").read_text()))
