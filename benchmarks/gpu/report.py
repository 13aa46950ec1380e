"""The results as a table and as a plot."""

from html import escape

from benchmarks.gpu.kernels import Result
from benchmarks.gpu.sweep import LEAST_SPEEDUP, Sweep

_COLUMNS = "{:<19} {:<8} {:<26} {:>9} {:>7} {:>8} {:>7} {:>9} {:>8}  {}"
HEADER = _COLUMNS.format(
    "pass", "type", "work", "time (us)", "GB/s", "of copy", "target", "x PyTorch", "x loop", "missed"
)
_SWEEP_COLUMNS = "{:<52} {:>12}  {:<15} {:>8}  {}"
SWEEP_HEADER = _SWEEP_COLUMNS.format("case", "default (us)", "beaten by", "speedup", "each tactic's time (us)")
# In pixels: the height of a line, the room for its label, and the length of a bar that is as fast as the copy.
_LINE = 16
_LEFT = 360
_FULL = 400


def row(result: Result) -> str:
    """A line under HEADER."""
    case = result.case
    pytorch, loop = (
        "-" if seconds is None else f"{seconds / result.seconds:.1f}"
        for seconds in (result.pytorch_seconds, result.loop_seconds)
    )
    speed = (f"{result.seconds * 1e6:.1f}", f"{result.bytes_per_second / 1e9:.0f}", f"{result.share_of_copy:.0%}")
    target = "-" if case.target is None else f"{case.target:.0%}"
    return _COLUMNS.format(
        case.work, case.dtype, case.label, *speed, target, pytorch, loop, ", ".join(result.missed)
    ).rstrip()


def sweep_row(sweep: Sweep) -> str:
    """A line under SWEEP_HEADER."""
    winner = sweep.best.name if sweep.is_default_beaten else "-"
    speedup = f"{sweep.default.seconds / sweep.best.seconds:.2f}"
    others = ", ".join(f"{timing.name} {timing.seconds * 1e6:.1f}" for timing in sweep.timings[1:])
    return _SWEEP_COLUMNS.format(sweep.case, f"{sweep.default.seconds * 1e6:.1f}", winner, speedup, others).rstrip()


def sweep_summary(sweeps: list[Sweep]) -> str:
    """A sentence that counts the cases where the default is not the best."""
    beaten = sum(sweep.is_default_beaten for sweep in sweeps)
    return (
        f"In {beaten} of {len(sweeps)} cases another tactic is at least {LEAST_SPEEDUP} times as fast as the default."
    )


def plot(results: list[Result], card: str) -> str:
    """An SVG with a bar for each case that has a target. The benchmark must run with no plotting library."""
    shown = [(result, result.case.target) for result in results if result.case.target]
    width = _LEFT + _FULL * max([1, *(result.share_of_copy for result, _ in shown)]) + 60
    height = _LINE * (len(shown) + 4)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-size="11">',
        "<style>text { font-family: sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="16" font-size="13">Bytes moved per second, as a share of a copy\'s: {escape(card)}</text>',
        '<text x="8" y="32">Blue: ours. Grey: PyTorch. Black tick: the target. Dashes: the copy.</text>',
        f'<path d="M{_LEFT + _FULL} {2.5 * _LINE}V{height}" stroke="grey" stroke-dasharray="3"/>',
    ]
    for line, (result, target) in enumerate(shown, 3):
        case = result.case
        top = line * _LINE
        length = _FULL * result.share_of_copy
        label = f"{case.work}, {case.dtype}, {case.label}"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 10}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.1f}" height="9" fill="steelblue"/>',
            f'<path d="M{_LEFT + _FULL * target:.1f} {top - 1}v14" stroke="black"/>',
            f'<text x="{width - 8:.0f}" y="{top + 10}" text-anchor="end">{result.share_of_copy:.0%}</text>',
        ]
        if result.pytorch_seconds:
            theirs = length * result.seconds / result.pytorch_seconds
            parts.append(f'<rect x="{_LEFT}" y="{top + 9}" width="{theirs:.1f}" height="4" fill="darkgrey"/>')
    return "\n".join([*parts, "</svg>", ""])
