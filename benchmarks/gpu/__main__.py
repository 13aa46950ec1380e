"""Check and time the kernels on a GPU. Exit status: 0 measured, 1 a result was wrong, 2 nothing could be measured."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu import cases, engines, kernels, report
from caffe_bridge_plugins import PluginError
from caffe_bridge_plugins.cuda import driver
from caffe_bridge_plugins.tensorrt import runtimes

_ROOT = Path(__file__).resolve().parents[2]


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--megabytes", type=_positive, default=256, help="the size of each tensor (default: 256)")
    parser.add_argument("--repeats", type=_positive, default=20, help="runs between two events (default: 20)")
    parser.add_argument("--rounds", type=_positive, default=9, help="timings whose median is taken (default: 9)")
    parser.add_argument("--only", default="", help='only cases whose "PASS TYPE WORK" contains this text')
    parser.add_argument("--nets", type=Path, nargs="*", help="prototxts to time as engines (default: those in models/)")
    parser.add_argument("--output", type=Path, default=_ROOT / "build" / "bench-gpu", help="the folder for the results")
    return parser.parse_args(arguments)


def _measure_kernels(options: argparse.Namespace, chosen: list[cases.Case]) -> None:
    card = driver.describe(options.device)
    print(f"{card}: the median of {options.rounds} timings of {options.repeats} runs\n{report.HEADER}")
    results = []
    with driver.primary_context(options.device):
        for case in chosen:
            results.append(kernels.measure(case, options.device, options.repeats, options.rounds))
            print(report.row(results[-1]), flush=True)
    options.output.mkdir(parents=True, exist_ok=True)
    record = {"card": card, "repeats": options.repeats, "rounds": options.rounds}
    record["results"] = [dataclasses.asdict(result) for result in results]
    (options.output / "kernels.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    (options.output / "kernels.svg").write_text(report.plot(results, card), encoding="utf-8")
    reached = sum(not result.missed for result in results)
    print(f"{reached} of {len(results)} cases reach their targets. The figures and the plot are in {options.output}.")


def _measure_engines(options: argparse.Namespace) -> None:
    if not runtimes.installed():
        print("Whole engines were left out: TensorRT is not installed.")
        return
    for net in sorted(_ROOT.glob("models/**/*.prototxt")) if options.nets is None else options.nets:
        print(*engines.compare(net, options.device), sep="\n", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    every = cases.standard_cases(options.megabytes * 2**20)
    chosen = [case for case in every if options.only in f"{case.work} {case.dtype} {case.label}"]
    if problem := driver.gpu_problem(options.device) if chosen else f'no case matches "{options.only}"':
        print(f"Nothing was measured: {problem}.", file=sys.stderr)
        return 2
    try:
        _measure_kernels(options, chosen)
    except (kernels.WrongResult, PluginError) as error:
        print(f"The benchmark stopped: {error}.", file=sys.stderr)
        return 1 if isinstance(error, kernels.WrongResult) else 2
    _measure_engines(options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
