"""`run`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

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
from caffe_bridge.readout.tasks import Task, task_of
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
        task = None
        found = []
        for sample, outputs in _run_each(opened, samples) if samples else [_run_once(opened, inputs)]:
            task = task or task_of(opened.description.outputs, outputs)
            found.append(SampleResult(sample.name, outputs, _findings(task, sample, outputs, names)))
            if target and saving.is_picture(target):
                path = saving.picture_path(target, sample) if samples else target
                files.check_output(path, sources if path.exists() else ())
                saving.write_picture(path, drawing.drawn(task, outputs, saving.input_picture(sample), names))
    if samples and task is None:
        raise BridgeError(f"no sample could be run: {samples.failures[0]}")
    assert task
    results = Results(task.name, found, samples.failures if samples else ())
    if target and not saving.is_picture(target):
        saving.write(target, results)
    return results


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
    if all(value.size for value in feed.values.values()):
        return sample, model.runner.run(feed.values)
    return sample, empty.results(model, feed.values)


def _run_each(model: OpenModel, samples: Samples) -> Iterator[tuple[Sample, Outputs]]:
    with progress.task("Running", samples.total) as advance:
        for group in batches.groups(samples):
            for sample, result in zip(group, batches.run_group(model, group)):
                if isinstance(result, BridgeError):
                    samples.fail(f"{sample.name}: {result}")
                else:
                    yield sample, result
            advance(len(group))


def _findings(task: Task, sample: Sample, outputs: Outputs, names: ClassNames) -> tuple[readable.Finding, ...]:
    first = next(iter(sample.values.values()), np.zeros(1))
    images = 1 if sample.pictures else len(np.atleast_1d(first))
    size = next(iter(sample.picture_sizes.values()), None)
    return tuple(readable.findings(task, outputs, names, images, size))
