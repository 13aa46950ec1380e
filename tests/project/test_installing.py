"""The distribution, installed away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.nets import DIGITS, ROOT

PACKAGES = [ROOT / "bridge/caffe_bridge", ROOT / "plugins/caffe_bridge_plugins"]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def call(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def wheel(here):
    call(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", here, ROOT)
    return next(here.glob("*.whl"))


def git_url(here):
    """A repository of the working tree, so that what .gitignore hides is missing here too."""
    if not shutil.which("git"):
        pytest.skip("no git on PATH")
    call("git", "init", "--quiet", "repository")
    git = ["git", f"--git-dir={here}/repository/.git", f"--work-tree={ROOT}"]
    call(*git, "add", "bridge", "plugins", "pyproject.toml", "README.md", "LICENSE", cwd=ROOT)
    call(*git, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false", "commit", "-m", "Test")
    return f"git+{(here / 'repository').as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_is_whole_and_converts_and_verifies(source, here):
    call(*PIP, "install", "--no-deps", "--no-build-isolation", "--target", "site", source(here))
    for package in PACKAGES:
        assert files_in(here / "site" / package.name) == files_in(package)
    environment = os.environ | {"PYTHONPATH": str(here / "site")}
    home = call(sys.executable, "-c", "import caffe_bridge; print(caffe_bridge.__file__)", env=environment)
    assert home.startswith(str(here / "site"))
    command = here / "site/bin/caffe-bridge"
    call(command, "convert", *DIGITS, "-o", "net.onnx", env=environment)
    printed = call(command, "verify", *DIGITS, "--onnx", "net.onnx", "--report", "report.html", env=environment)
    assert "The numbers match" in printed
