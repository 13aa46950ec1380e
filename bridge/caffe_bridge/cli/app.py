"""Gathers the commands. Each has a file, and is a thin shell over the function of the same name in `caffe_bridge`."""

from typing import Annotated

import typer
from typer import Option

from caffe_bridge.cli import build, convert, inspect, package, printing, run, verify

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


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


for command in (
    inspect.inspect,
    convert.convert,
    verify.verify,
    run.run,
    build.build,
    package.package,
):
    app.command()(command)
