"""`package`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from caffe_bridge.core.options import check_choice
from caffe_bridge.serve.triton import backends, repository
from caffe_bridge.support.files import PathLike

Backend = Literal["auto", "python"]


@dataclass(frozen=True)
class Package:
    """`folder` is the model's folder in the repository. A `max_batch_size` of 0 means no batching."""

    name: str
    version: int
    folder: Path
    backend: str
    max_batch_size: int


def package(model: PathLike, *, output: PathLike, backend: Backend = "auto") -> Package:
    """Add an ONNX file or an engine to a Triton repository, as the next version of the model named by its stem."""
    check_choice("--backend", backend, get_args(Backend))
    servable = backends.servable(Path(model), force_python=backend == "python")
    version, max_batch_size = repository.add(servable, Path(output))
    return Package(servable.name, version, Path(output) / servable.name, servable.backend, max_batch_size)
