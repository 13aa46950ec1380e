"""Runs a measuring process, and prints the table of results."""

import subprocess
from pathlib import Path

Command = list[str | Path]

HEADER = "| Work | Measured | Beside | Ratio | At most | |\n| --- | --- | --- | --- | --- | --- |"


def printed(command: Command) -> list[float]:
    """The numbers on the last line that a command prints."""
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    return [float(word) for word in output.splitlines()[-1].split()]


def row(work: str, ours: float, other: str, theirs: float, most: float, unit: str = "s") -> None:
    """Prints our figure beside another, and whether their ratio is at most `most`."""
    figures = f"{_rounded(ours)} {unit} | {other}: {_rounded(theirs)} {unit} | {ours / theirs:.2f}"
    print(f"| {work} | {figures} | {most:.2g} | {'met' if ours <= most * theirs else 'MISSED'} |", flush=True)


def _rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
