"""Install standard TensorRT's lean runtimes and bindings, for tests alone: `python tests/bindings/install.py`.

They need no driver. Each goes into a folder of its own under build/, since one environment cannot hold two versions.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "build" / f"tensorrt-{sys.implementation.cache_tag}"
# The exact release behind each short name. No wheel holds the runtime of 10.3, whose bindings work over that of 10.15.
RUNTIMES = {"10.15": "10.15.1.29", "11": "11.4.0.106"}
BINDINGS = {"10.3": "10.3.0", **RUNTIMES}
NUMPY_1 = "1.26.4"


def runtime_library(version):
    """The path of libnvinfer_lean for one of RUNTIMES."""
    major = version.partition(".")[0]
    return install("tensorrt-lean-cu12-libs", RUNTIMES[version]) / "tensorrt_lean_libs" / f"libnvinfer_lean.so.{major}"


def bindings_folder(version):
    """The folder to import tensorrt_lean_bindings from, for one of BINDINGS. Load the runtime's library first."""
    return install("tensorrt-lean-cu12-bindings", BINDINGS[version])


def full_bindings_folder(version):
    """The same for tensorrt_bindings, which `import tensorrt` gives. It also names the builder's libraries."""
    return install("tensorrt-cu12-bindings", BINDINGS[version])


def numpy_1_folder():
    """The folder to import NumPy 1 from."""
    return install("numpy", NUMPY_1)


def install(package, version):
    """The folder that holds one wheel's files. The wheel is downloaded only if the folder is missing."""
    folder = FOLDER / f"{package}-{version}"
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            unfinished = Path(scratch, "installed")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
            wheel = ["--no-deps", "--only-binary", ":all:", f"{package}=={version}"]
            subprocess.run([*pip, "--target", unfinished, *wheel], check=True)
            unfinished.rename(folder)
    return folder


if __name__ == "__main__":
    for name in RUNTIMES:
        runtime_library(name)
    for name in BINDINGS:
        full_bindings_folder(name)
    numpy_1_folder()
