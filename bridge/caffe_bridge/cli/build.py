"""The arguments of `build`, and its result as text."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import caffe_bridge
from caffe_bridge.cli import parsing
from caffe_bridge.cli.printing import say
from caffe_bridge.cli.shared_options import Texts
from caffe_bridge.core.options import check_choice
from caffe_bridge.core.shapes import show
from caffe_bridge.support.errors import counted

if TYPE_CHECKING:
    from caffe_bridge import EngineRecord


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
    _print_engine(record, output, is_default_profile=not (min_shape or opt_shape or max_shape))


def _print_engine(record: "EngineRecord", path: Path, is_default_profile: bool) -> None:
    say(f"Wrote {path} and {path.name}.json", f"Runtime: {record.built_with}, for {record.target}")
    for name, bounds in record.profile.items():
        say(
            f"Profile{' (default)' * is_default_profile}: {name} min {show(bounds.min)}, opt {show(bounds.opt)}, max "
            f"{show(bounds.max)}"
        )
    if record.plugins:
        say(
            f"Plugins: {', '.join(record.plugins)} ({counted(record.plugin_layers, 'layer')})",
            "It loads only in Python, after caffe_bridge_plugins.register(): not in trtexec, C++ or DeepStream",
        )
    else:
        say("Plugins: none")
