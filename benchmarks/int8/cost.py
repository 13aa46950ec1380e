"""The time and memory that calibrating ResNet-50 takes, as whole processes on one core. For Linux."""

import itertools
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.cpu import architectures

_BRIDGE = Path(sys.executable).with_name("caffe-bridge")
# With random weights the Softmax is saturated, and would meet any floor.
_NET_OPTIONS = ("--mean", "104,117,123", "--to", "fc")


class Cost(NamedTuple):
    """What a process took."""

    cpu_seconds: float
    peak_megabytes: float


def report(pictures: Sequence[Path], scratch: Path) -> Iterator[str]:
    """The lines to print. The weights are random, and the pictures are repeated to make up the numbers."""
    net = architectures.save(scratch, "resnet50", architectures.resnet((3, 4, 6, 3)))
    model = scratch / "resnet50.onnx"
    hundred = _folder(scratch / "100", pictures, 100)
    thousand = _folder(scratch / "1000", pictures, 1000)
    _cost("convert", *net, *_NET_OPTIONS, "-o", model)
    running = _cost("run", model, "--input", hundred, "-o", scratch / "results.npz")
    yield f"ResNet-50, running 100 pictures: {running.cpu_seconds:.1f} s"
    for folder, floor in ((hundred, "0.99"), (thousand, "0.99"), (hundred, "0.999999")):
        int8 = ("--precision", "int8", "--calibrate", folder, "--min-cosine", floor)
        cost = _cost("convert", *net, *_NET_OPTIONS, *int8, "-o", model)
        yield (
            f"Calibrating on {folder.name} pictures with a floor of {floor}: {cost.cpu_seconds:.1f} s, "
            f"{cost.cpu_seconds / running.cpu_seconds:.1f} times that, {cost.peak_megabytes:.0f} MB"
        )


def _folder(folder: Path, pictures: Sequence[Path], count: int) -> Path:
    folder.mkdir()
    for index, picture in zip(range(count), itertools.cycle(pictures)):
        (folder / f"{index:04}{picture.suffix}").symlink_to(picture.resolve())
    return folder


def _cost(*arguments: str | Path) -> Cost:
    one_core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "--cpu-list", one_core, _BRIDGE, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:  # type: ignore[arg-type]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"caffe-bridge {arguments[0]} failed")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
