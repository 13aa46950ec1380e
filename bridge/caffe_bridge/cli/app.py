"""The commands. Each is a thin shell over the function of the same name in `caffe_bridge`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import caffe_bridge
from caffe_bridge.cli import parsing, printing
from caffe_bridge.cli.shared_options import Texts, with_net_options
from caffe_bridge.errors import BridgeError
from caffe_bridge.options import Options, check_choice

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

Net = Annotated[Path, Argument(metavar="NET", help="The prototxt.", readable=False)]
Weights = Annotated[Path | None, Argument(metavar="WEIGHTS", help="The caffemodel.", readable=False)]
Input = Annotated[Texts, Option("--input", metavar="[NAME=]FILE", help="An .npz, an .npy or a picture.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[int, Option(metavar="N", min=0, help="The GPU that runs an engine.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        printing.say(f"caffe-bridge {version('caffe-bridge')}")
        raise typer.Exit


@app.callback()
def overview(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Take Caffe models to ONNX and TensorRT, and prove the numbers."""


@app.command()
@with_net_options
def inspect(options: Options, net: Net, weights: Weights = None, json: Json = False) -> None:
    """List a net's layers and every obstacle to converting it."""
    result = caffe_bridge.inspect(net, weights, options=options)
    (printing.as_json if json else printing.inspection)(result)
    if result.obstacles:
        raise BridgeError(*result.obstacles)


@app.command()
@with_net_options
def convert(
    options: Options,
    net: Net,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.onnx")],
    weights: Weights = None,
) -> None:
    """Write a Caffe model as ONNX."""
    printing.conversion(caffe_bridge.convert(net, weights, output=output, options=options))


@app.command()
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
        printing.verification(result)
    raise typer.Exit(0 if result.passed else 1)


@app.command()
def build(
    model: Annotated[Path, Argument(metavar="MODEL.onnx", readable=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.engine")],
    plugins: Annotated[str, Option(metavar="needed|all|none", help="Which of our plugins to use.")] = "needed",
    min_shape: Annotated[Texts, Option(metavar="NAME:DIMS", help="The smallest shape of a varying input.")] = None,
    opt_shape: Annotated[Texts, Option(metavar="NAME:DIMS", help="The shape to tune for.")] = None,
    max_shape: Annotated[Texts, Option(metavar="NAME:DIMS", help="The largest shape.")] = None,
    runtime: Annotated[
        str | None, Option(metavar="tensorrt|rtx", help="By default TensorRT if installed, else RTX.")
    ] = None,
    tf32: Annotated[bool, Option("--tf32", help="Allow TF32, which changes the numbers.")] = False,
    workspace: Annotated[
        str | None, Option(metavar="SIZE", help="The most scratch memory: 512M, 2G; bare numbers are MiB.")
    ] = None,
    timing_cache: Annotated[Path | None, Option(metavar="FILE", help="Read and update this timing cache.")] = None,
    device: Annotated[int | None, Option(metavar="N", min=0, help="Build for this GPU.")] = None,
) -> None:
    """Build a TensorRT engine, and write its record beside it."""
    check_choice("--runtime", runtime, (None, "tensorrt", "rtx"))
    words: dict[str, Any] = {"plugins": plugins, "runtime": runtime}
    record = caffe_bridge.build(
        model,
        output=output,
        min_shapes=parsing.fixed_shapes("--min-shape", min_shape),
        opt_shapes=parsing.fixed_shapes("--opt-shape", opt_shape),
        max_shapes=parsing.fixed_shapes("--max-shape", max_shape),
        tf32=tf32,
        workspace=parsing.size("--workspace", workspace),
        timing_cache=timing_cache,
        device=device,
        **words,
    )
    printing.engine(record, output, is_default_profile=not (min_shape or opt_shape or max_shape))


@app.command()
@with_net_options
def run(
    options: Options,
    model: Annotated[Path, Argument(metavar="MODEL", help="A prototxt, an ONNX file or an engine.", readable=False)],
    weights: Weights = None,
    inputs: Input = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUTPUTS.npz")] = None,
    time: Annotated[bool, Option("--time", help="Measure the latency; the input may then be left out.")] = False,
    json: Annotated[bool, Option("--json", help="Print the latency as JSON.")] = False,
    device: Device = 0,
) -> None:
    """Run a model on an input, or time it."""
    given = parsing.inputs(inputs)
    if time == (output is not None) or (json and not time):
        raise BridgeError("give either -o OUTPUTS.npz, or --time (which --json goes with)")
    if time:
        (printing.as_json if json else printing.latency)(
            caffe_bridge.measure_latency(model, weights, inputs=given, options=options, device=device)
        )
    elif given is None:
        raise BridgeError("give the model something to run on with --input FILE")
    else:
        printing.outputs(
            caffe_bridge.run(model, weights, inputs=given, output=output, options=options, device=device), output
        )


@app.command()
def package(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file or an engine.", readable=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="REPOSITORY")],
    backend: Annotated[
        str, Option(metavar="auto|python", help="Triton's own backend for the model, or Python.")
    ] = "auto",
) -> None:
    """Add a model, or a new version of it, to a Triton repository."""
    words: dict[str, Any] = {"backend": backend}
    printing.package(caffe_bridge.package(model, output=output, **words))
