"""Running a check in a process of its own.

A broken driver or library may crash or hang, and a kernel's fault spoils its CUDA context for good. Either must become
a line of the report, and leave the caller's process as it was.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from caffe_bridge_plugins.errors import Misfit

# It is given a GPU's number, and yields its findings one by one.
Check = Callable[[int], Iterator[object]]

REPORT_IT = "if it happens again, report it with the output of `caffe-bridge doctor --json`"

_MOST_SECONDS = 1200
_LOG_BYTES = 4000


@dataclass(frozen=True)
class Step:
    """A check yields this before anything that may crash. It completes "it crashed while ..."."""

    doing: str


@dataclass(frozen=True)
class Outcome:
    """All that a check yielded, with a Misfit at the end if it did not finish, and the end of what it printed."""

    findings: list[object]
    log: str


def run(check: Check, device: int) -> Outcome:
    """Run a module's function in a new Python, which sees the same packages as this one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        request = Path(folder, "request")
        answers = Path(folder, "answers")
        printed = Path(folder, "printed")
        request.write_bytes(pickle.dumps((check, device, os.getcwd())))
        answers.touch()
        program = f"import sys, {__name__} as isolation; isolation.serve(*sys.argv[1:])"
        command = [sys.executable, "-X", "faulthandler", "-c", program, str(request), str(answers)]
        with printed.open("wb") as log:
            try:
                process = subprocess.run(
                    command, cwd=folder, env=environment, stdout=log, stderr=log, timeout=_MOST_SECONDS
                )
                ending = _ending(process.returncode)
            except subprocess.TimeoutExpired:
                ending = f"was stopped after {_MOST_SECONDS} seconds"
        yielded = list(_read(answers))
        tail = printed.read_bytes()[-_LOG_BYTES:].decode(errors="replace")
    findings = [each for each in yielded if not isinstance(each, Step)]
    if ending:
        steps = [Step("starting"), *(each for each in yielded if isinstance(each, Step))]
        findings.append(Misfit(f"the check {ending} while {steps[-1].doing}", REPORT_IT))
    return Outcome(findings, tail)


def _ending(status: int) -> str | None:
    if status < 0:
        return f"crashed ({signal.strsignal(-status)})"
    return f"failed (exit status {status})" if status else None


def _read(answers: Path) -> Iterator[object]:
    with answers.open("rb") as file, contextlib.suppress(EOFError):
        while True:
            yield pickle.load(file)


def serve(request: str, answers: str) -> None:
    """The new process's side. Each finding is written at once, so that a crash loses none."""
    check, device, working_folder = pickle.loads(Path(request).read_bytes())
    # It started elsewhere so that no file here is taken for a module. Settings may hold paths relative to this.
    sys.path[:] = filter(None, sys.path)
    os.chdir(working_folder)
    with open(answers, "ab", buffering=0) as file:
        for finding in check(device):
            file.write(pickle.dumps(finding))
        file.write(pickle.dumps(Step("ending")))
