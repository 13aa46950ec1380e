"""`verify`."""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from caffe_bridge.artifacts import onnx_file
from caffe_bridge.artifacts.engine_record import EngineRecord
from caffe_bridge.artifacts.kinds import kind_of
from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.commands.convert import option_files
from caffe_bridge.core.options import Options
from caffe_bridge.core.weights import Array
from caffe_bridge.export.exporter import export
from caffe_bridge.inputs import arrays, feeds
from caffe_bridge.inputs.feeds import Inputs
from caffe_bridge.load import loader
from caffe_bridge.load.net import Net
from caffe_bridge.parity import recorded, sizes
from caffe_bridge.parity.judge import Judge
from caffe_bridge.parity.results import DEFAULT_TOLERANCES, Comparison, Tolerance, Verification
from caffe_bridge.support import files
from caffe_bridge.support.errors import BridgeError, counted, listed, quoted, suggestion
from caffe_bridge.support.files import PathLike


def verify(
    net: PathLike,
    weights: PathLike | None = None,
    *,
    onnx: PathLike | None = None,
    engine: PathLike | None = None,
    options: Options | None = None,
    inputs: Inputs | None = None,
    expected: PathLike | Mapping[str, Array] | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    min_cosine: float | None = None,
    report: PathLike | None = None,
    device: int = 0,
) -> Verification:
    """Compare a Caffe model's reference with its ONNX file and its engine. `net` may be an ONNX file, with `engine`.

    With no `onnx` the model is converted afresh. A mismatch is a result, not an exception.
    """
    options = options or Options()
    if seed < 0:
        raise BridgeError("--seed must not be negative")
    if expected is not None and inputs is None:
        raise BridgeError("--expected needs the input that gave those outputs; add --input")
    read = [net, weights, onnx, engine, *feeds.paths(inputs), *([] if isinstance(expected, Mapping) else [expected])]
    if report is not None:
        files.check_output(Path(report), [*read, engine and f"{engine}.json", *option_files(options)])

    with contextlib.ExitStack() as stack:
        record = None if engine is None else EngineRecord.of(Path(engine))
        caffe, file, first_sizes = _sides(net, weights, onnx, options, stack, has_other_side=bool(engine or expected))
        runner = None
        if engine and record:
            from caffe_bridge.runners.tensorrt import EngineRunner

            recorded.require_same_inputs(file.inputs, record.inputs, Path(engine))
            runner = stack.enter_context(EngineRunner(Path(engine), record, device))
        tolerance = _tolerance(file.precision, rtol, atol, min_cosine)
        judge = Judge(caffe, file, runner, tolerance)
        if inputs is None:
            trials = [first_sizes] if first_sizes else _trial_sizes(file, caffe, record)
            all_given = [feeds.seeded(file.inputs, trial, seed) for trial in trials]
        else:
            all_given = [feeds.read(inputs, file.inputs)]
        wanted = None if expected is None else _expected(expected, file)
        outputs = [judge.check(given.values, wanted) for given in all_given]
        notes = [*judge.notes, *_notes(judge.comparisons, file, inputs is None)]
        result = Verification(
            tuple(judge.comparisons),
            tolerance,
            file.precision,
            seed if inputs is None else None,
            tuple(dict.fromkeys(notes)),
            tuple(judge.keep_fp32()),
        )
        if report is not None:
            from caffe_bridge.parity import report as page

            page.write(
                Path(report), result, [Path(each) for each in read if each], file, caffe, all_given[0], outputs[0]
            )
    return result


def _sides(
    net: PathLike,
    weights: PathLike | None,
    onnx: PathLike | None,
    options: Options,
    stack: contextlib.ExitStack,
    has_other_side: bool,
) -> tuple[Net | None, OnnxFile, sizes.Sizes | None]:
    """The Caffe net if there is one, the ONNX file, and the sizes at which the options ask for it to be checked."""
    kind = kind_of(Path(net))
    if kind == "engine":
        raise BridgeError(f"{net}: is an engine; give its ONNX file or prototxt first, and this after --engine")
    if kind == "onnx":
        if weights or onnx or not has_other_side:
            raise BridgeError(
                f"{net}: an ONNX file needs something to be compared with; "
                "use `verify NET WEIGHTS --onnx FILE`, or add --engine"
            )
        file = onnx_file.read(Path(net))
        return None, file, recorded.chosen_sizes(file, options)
    sources = loader.Sources.of(net, weights)
    if onnx is None:
        loaded = loader.load(sources, options)
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / f"{sources.prototxt.stem}.onnx"
        export(loaded, sources, options, path)
        return loaded.net, onnx_file.read(path), None
    file = onnx_file.read(Path(onnx))
    caffe = loader.load(sources, recorded.options_for(file, options), file.record.mean if file.record else None).net
    recorded.require_same_inputs(caffe.ports, file.inputs, file.path)
    return caffe, file, recorded.chosen_sizes(file, options)


def _tolerance(precision: str, rtol: float | None, atol: float | None, min_cosine: float | None) -> Tolerance:
    chosen = {
        name: value for name, value in (("rtol", rtol), ("atol", atol), ("min_cosine", min_cosine)) if value is not None
    }
    tolerance = dataclasses.replace(DEFAULT_TOLERANCES[precision], **chosen)
    if not (0 <= tolerance.rtol < math.inf and 0 <= tolerance.atol < math.inf and -1 <= tolerance.min_cosine <= 1):
        raise BridgeError("--rtol and --atol take a number from 0 up, and --min-cosine one from -1 to 1")
    return tolerance


def _trial_sizes(file: OnnxFile, net: Net | None, engine: EngineRecord | None) -> list[sizes.Sizes]:
    def is_valid(trial: sizes.Sizes) -> bool:
        fits_engine = engine is None or all(bounds.holds(trial[name]) for name, bounds in engine.profile.items())
        return fits_engine and (net is None or sizes.caffe_accepts(net, trial))

    # A file that we did not write has no example sizes of its own.
    ports = (
        engine.inputs
        if engine
        else file.inputs
        if file.record or net is None
        else [
            dataclasses.replace(port, example=next(own.example for own in net.ports if own.name == port.name))
            for port in file.inputs
        ]
    )
    return list(sizes.trials(ports, is_valid))


def _expected(source: PathLike | Mapping[str, Array], file: OnnxFile) -> dict[str, Array]:
    """Caffe's outputs under the file's names for them."""
    stored = source if isinstance(source, Mapping) else arrays.read(Path(source))
    names, inputs = [port.name for port in file.outputs], {port.name for port in file.inputs}
    result = {}
    for key, value in stored.items():
        name = names[0] if key in ("", "arr_0") and len(names) == 1 else f"{key}_out" if key in inputs else key
        if name not in names:
            raise BridgeError(
                f"--expected: the model has no output {quoted(key)}{suggestion(key, names, f'it has {listed(names)}')}"
            )
        result[name] = np.asarray(value, np.float32)
    if not result:
        raise BridgeError("--expected holds no outputs")
    return result


def _notes(comparisons: list[Comparison], file: OnnxFile, is_seeded: bool) -> list[str]:
    blobs = [blob for comparison in comparisons for blob in comparison.blobs]
    notes = []
    if first_nan := next((blob for blob in blobs if blob.nans), None):
        notes.append(
            f"{first_nan.layer} gives NaN by Caffe's own rule, in {counted(first_nan.nans, 'value')} of "
            f"{quoted(first_nan.blob)}; "
            "NaN in the same places counts as a match and proves nothing of those values"
        )
    if any(blob.detail == "boxes: 0" for blob in blobs):
        notes.append(
            "a detector found no box on this input, so its selection was not tested; "
            "give --input a picture with something in it"
        )
    if file.record is None:
        notes.append(f"{file.path} was not written by caffe-bridge, so only its outputs are compared")
    if is_seeded and file.precision == "fp16":
        notes.append("headroom depends on the input, and this one is seeded; check a real one with --input")
    return notes
