"""The arguments of `verify`, and its result as text."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import caffe_bridge
from caffe_bridge.cli import parsing, printing
from caffe_bridge.cli.printing import say, table
from caffe_bridge.cli.shared_options import Device, Input, Json, Weights, with_net_options
from caffe_bridge.core.options import Options
from caffe_bridge.core.shapes import show
from caffe_bridge.parity.results import Comparison, show_headroom
from caffe_bridge.support.errors import counted

if TYPE_CHECKING:
    from caffe_bridge import Verification


@with_net_options
def verify(
    options: Options,
    net: Annotated[Path, Argument(metavar="NET", help="The prototxt, or with --engine an ONNX file.", readable=False)],
    weights: Weights = None,
    onnx: Annotated[
        Path | None, Option(metavar="MODEL.onnx", help="Judge this file, and not a fresh conversion.")
    ] = None,
    engine: Annotated[Path | None, Option(metavar="MODEL.engine", help="Judge this engine too; needs a GPU.")] = None,
    inputs: Input = None,
    expected: Annotated[Path | None, Option(metavar="OUTPUTS.npz", help="Outputs saved from your own Caffe.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the inputs, when none are given.")] = 0,
    rtol: Annotated[
        float | None, Option(metavar="X", help="The error allowed, as a share of value + largest value.")
    ] = None,
    atol: Annotated[float | None, Option(metavar="X", help="The error allowed beyond that.")] = None,
    min_cosine: Annotated[float | None, Option(metavar="X", help="The least cosine allowed.")] = None,
    report: Annotated[Path | None, Option(metavar="REPORT.html", help="Write a page to sign off.")] = None,
    json: Json = False,
    device: Device = 0,
) -> None:
    """Compare every blob with Caffe's rules; exit 1 if one differs."""
    result = caffe_bridge.verify(
        net,
        weights,
        onnx=onnx,
        engine=engine,
        options=options,
        inputs=parsing.inputs(inputs),
        expected=expected,
        seed=seed,
        rtol=rtol,
        atol=atol,
        min_cosine=min_cosine,
        report=report,
        device=device,
    )
    if json:
        printing.as_json(result, passed=result.passed, first_difference=result.first_difference)
    else:
        _print_verification(result)
    raise typer.Exit(0 if result.passed else 1)


def _comparison(comparison: Comparison) -> list[str]:
    has_headroom = any(blob.headroom is not None for blob in comparison.blobs)
    rows = [["blob", "made by", "shape", "largest error", "cosine", *["fp16 headroom"] * has_headroom, ""]]
    for blob in comparison.blobs:
        remark = "DIFFERS" if not blob.passed else blob.detail or (f"{blob.nans} NaN" if blob.nans else "")
        maker = blob.layer.removeprefix("layer ").partition(", folded with")[0]
        rows.append(
            [
                blob.blob,
                maker,
                show(blob.shape),
                f"{blob.max_error:.2e}",
                f"{blob.cosine:.7f}",
                *[show_headroom(blob.headroom)] * has_headroom,
                remark,
            ]
        )
    return [
        f"{comparison.title[0].upper()}{comparison.title[1:]} ({comparison.inputs}):",
        *(f"  {line}" for line in table(rows)),
        "",
    ]


def _print_verification(result: "Verification") -> None:
    for comparison in result.comparisons:
        say(*_comparison(comparison))
    say(f"Tolerance ({result.precision}): {result.tolerance}", *(f"Note: {note}" for note in result.notes))
    if result.keep_fp32:
        names = ",".join(name.replace(",", "\\,") for name in result.keep_fp32)
        say(f"There is no headroom in fp16 on this input. Convert with --keep-fp32 {shlex.quote(names)}")
    if result.passed:
        source = "the given input" if result.seed is None else f"seed {result.seed}"
        say(
            f"The numbers match: {counted(sum(len(each.blobs) for each in result.comparisons), 'comparison')} on "
            f"{source}"
        )
    else:
        say(f"First difference: {result.first_difference}")
