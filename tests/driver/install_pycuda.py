"""Build pycuda with no CUDA toolkit and no driver, for these tests alone: `python tests/driver/install_pycuda.py`.

It goes into a folder under build/ and not into the environment, where with no driver it could not be imported.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "2026.1"
FOLDER = Path(__file__).resolve().parents[2] / "build" / f"pycuda-{VERSION}-{sys.implementation.cache_tag}"
_HEADERS = ["nvidia-cuda-runtime>=13,<14", "nvidia-cuda-profiler-api>=13,<14"]


def pip(command, *arguments, **options):
    quiet = ["--quiet", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", command, *quiet, *map(str, arguments)], check=True, **options)


def install(work):
    pip("install", "--no-deps", "--target", work / "headers", *_HEADERS)
    pip("download", "--no-deps", "--no-binary", "pycuda", "--dest", work, f"pycuda=={VERSION}")
    with tarfile.open(work / f"pycuda-{VERSION}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work)
    source = work / f"pycuda-{VERSION}"

    # The linker needs only a library of the driver's name; its functions are looked up when pycuda is imported.
    subprocess.run(
        ["g++", "-shared", "-Wl,-soname,libcuda.so.1", "-xc++", "/dev/null", "-o", work / "libcuda.so"], check=True
    )
    settings = {
        "CUDA_ROOT": str(work),
        "CUDA_INC_DIR": [str(work / "headers/nvidia/cu13/include")],
        "CUDADRV_LIB_DIR": [str(work)],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-O0", "-g0"],
        "LDFLAGS": ["-Wl,--no-as-needed", f"-L{work}", "-l:libcuda.so"],
    }
    (source / "siteconf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    pip("install", "--no-cache-dir", "--target", work / "installed", source)
    # The environment's own NumPy must be the one in use.
    for path in (work / "installed").glob("numpy*"):
        shutil.rmtree(path)
    (work / "installed").rename(FOLDER)


if __name__ == "__main__" and not FOLDER.exists():
    print(f"Building pycuda {VERSION} into {FOLDER}; this takes a minute or two.", flush=True)
    FOLDER.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
        install(Path(scratch))
