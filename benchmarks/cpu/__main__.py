"""python -m benchmarks.cpu PYTHON_WITH_OPENCV_4 [converting | running]. For Linux."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cpu import converting, running, table

PARTS = {"converting": converting.measure, "running": running.measure}


def main(opencv: str, *parts: str) -> None:
    started = time.monotonic()
    for part in parts or PARTS:
        print(table.HEADER)
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder), os.path.abspath(opencv))
        print()
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}; the run took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
