"""`run`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from caffe_bridge.core.options import Options
from caffe_bridge.inputs import feeds
from caffe_bridge.inputs.feeds import Inputs
from caffe_bridge.inputs.samples import Sample, Samples, is_collection, is_one_batch
from caffe_bridge.live import batches, empty
from caffe_bridge.live.batches import Outputs
from caffe_bridge.live.opening import OpenModel, open_model
from caffe_bridge.readout import drawing, readable, saving
from caffe_bridge.readout.class_names import ClassNames
from caffe_bridge.readout.results import Results, SampleResult
from caffe_bridge.readout.tasks import task_of
from caffe_bridge.support import arguments, files, progress
from caffe_bridge.support.errors import BridgeError
from caffe_bridge.support.files import PathLike


@arguments.checked
def run(
    model: PathLike,
    weights: PathLike | None = None,
    *,
    inputs: Inputs,
    output: PathLike | None = None,
    options: Options | None = None,
    device: int = 0,
    class_names: PathLike | None = None,
) -> Results:
    """Run a model on one input or on many.

    Args:
        model, weights, options, device: As for `Model`.
        inputs: One input, as for `Model.run`; or a folder, or any iterable of inputs.
        output: A file to write: readable results for .json, a drawing for .png or .jpg, and otherwise an .npz.
        class_names: A file with a name on each line, from class 0 on.

    Returns:
        A dict of the outputs by name, which also has each sample's own results, and the samples that failed.

    Raises:
        BridgeError: A file cannot be read or written, or no input fits the model.
    """
    names = ClassNames.read(class_names)
    target = None if output is None else Path(output)
    opened = open_model(model, weights, options, device)
    with opened.runner:
        samples = _samples(opened, inputs)
        sources = [*opened.files, class_names, *(samples.paths() if samples else feeds.paths(inputs))]
        if target:
            files.check_output(target, sources)
        draws = target is not None and saving.is_picture(target)
        sources_by_name = _by_real_name(sources) if draws else {}
        task = None
        found = []
        for sample, outputs in _run_each(opened, samples) if samples else [_run_once(opened, inputs)]:
            task = task or task_of(opened.description.outputs, sample, outputs, classes=len(names.names))
            found.append(SampleResult(sample.name, outputs, readable.findings(task, sample, outputs, names)))
            if target and draws:
                path = saving.picture_path(target, sample) if samples else target
                files.check_output(path, [sources_by_name.get(os.path.realpath(path))])
                saving.write_picture(path, drawing.drawn(task, outputs, saving.input_picture(sample), names))
    failures = samples.failures if samples else []
    if task is None:
        raise BridgeError(f"no sample could be run: {failures[0]}")
    results = Results.of(task.name, found, failures)
    if target and not draws:
        saving.write(target, results)
    return results


def _by_real_name(paths: Iterable[PathLike | None]) -> dict[str, PathLike]:
    """So that each of many drawings need not be compared with every input."""
    return {os.path.realpath(path): path for path in paths if path is not None}


def _samples(model: OpenModel, inputs: Inputs) -> Samples | None:
    """None for one input. A list of arrays is one batch where running them apart might change the results."""
    ports = model.description.inputs
    if is_one_batch(inputs, ports) and not model.description.independent_samples:
        return None
    is_empty_list = isinstance(inputs, list | tuple) and not inputs
    return Samples(inputs, ports) if is_collection(inputs, ports) and not is_empty_list else None


def _run_once(model: OpenModel, inputs: Inputs) -> tuple[Sample, Outputs]:
    feed = feeds.read(inputs, model.description.inputs, may_be_empty=True)
    sample = Sample(**vars(feed), name=str(next(iter(feeds.paths(inputs)), "input")))
    return sample, empty.run(model, feed.values)


def _run_each(model: OpenModel, samples: Samples) -> Iterator[tuple[Sample, Outputs]]:
    with progress.task("Running", samples.total) as advance:
        for group in batches.groups(samples):
            for sample, result in zip(group, batches.run_group(model, group)):
                if isinstance(result, BridgeError):
                    samples.fail(f"{sample.name}: {result}")
                else:
                    yield sample, result
            advance(len(group))
