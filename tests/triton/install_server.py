"""Fetch Triton Inference Server and its schema, for these tests alone: `python tests/triton/install_server.py`.

They go into a folder under build/ and not into the environment, since nvidia-pytriton wants NumPy below 2. Only its
server is used, so its Python dependencies are left out.
"""

import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# The client is the one that was released with this wheel's server, 2.51.
PACKAGES = ["nvidia-pytriton==0.7.0", "tritonclient==2.51.0"]
FOLDER = Path(__file__).resolve().parents[2] / "build" / f"pytriton-0.7.0-{sys.implementation.cache_tag}"
SERVER = Path("pytriton/tritonserver")
SCHEMA = Path("tritonclient/grpc/model_config_pb2.py")


def install(target):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run(
        [*pip, "--no-deps", "--no-compile", "--only-binary=:all:", "--target", target, *PACKAGES]
    ).returncode:
        sys.exit(f"pip could not install {' and '.join(PACKAGES)}; its reason is above.")
    stubs = target / SERVER / "python_backend_stubs"
    stub = stubs / sysconfig.get_python_version() / "triton_python_backend_stub"
    if not stub.exists():
        versions = ", ".join(sorted(each.name for each in stubs.iterdir()))
        sys.exit(f"This Triton has no Python backend for Python {platform.python_version()}; use one of {versions}.")
    shutil.copy(stub, target / SERVER / "backends/python")
    target.rename(FOLDER)


def main():
    if sys.platform != "linux":
        sys.exit("Triton Inference Server runs only on Linux.")
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        sys.exit(
            "Triton's Python backend needs libpython, which this Python lacks; use one built with --enable-shared."
        )
    if not FOLDER.exists():
        print(f"Installing Triton into {FOLDER}", flush=True)
        FOLDER.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
            install(Path(scratch) / "installed")


if __name__ == "__main__":
    main()
