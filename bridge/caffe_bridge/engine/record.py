"""MODEL.engine.json: what an engine was built from and for. See docs/formats.md."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caffe_bridge import files
from caffe_bridge.engine.profiles import Range
from caffe_bridge.errors import BridgeError, quoted
from caffe_bridge.export.record import check_format
from caffe_bridge.kinds import ENGINE_MAGIC
from caffe_bridge.ports import Port
from caffe_bridge.shapes import show
from caffe_bridge_plugins import PluginError, runtimes

FORMAT = 1
_TITLES = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}


def path_beside(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


@dataclass(frozen=True)
class EngineRecord:
    """What `build` made."""

    runtime: str
    runtime_version: str
    target: str
    source: str
    precision: str
    tf32: bool
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    profile: dict[str, Range]
    plugins: tuple[str, ...]
    plugin_layers: int
    independent_samples: bool
    sha256: str

    @property
    def built_with(self) -> str:
        return f"{_TITLES.get(self.runtime, self.runtime)} {self.runtime_version}"

    def dumps(self) -> str:
        ports = {side: [port.to_json() for port in getattr(self, side)] for side in ("inputs", "outputs")}
        profile = {name: bounds._asdict() for name, bounds in self.profile.items()}
        return json.dumps({"format": FORMAT, **vars(self), **ports, "profile": profile}, indent=2) + "\n"

    @staticmethod
    def of(engine: Path) -> EngineRecord:
        if not files.head(engine).startswith(ENGINE_MAGIC):
            raise BridgeError(f"{engine}: is not a TensorRT engine; make one with `build`")
        path = path_beside(engine)
        if not path.exists():
            raise BridgeError(
                f"{engine}: its record {path.name} is not beside it; keep the two together, or build again"
            )
        files.head(path, 2**24)
        try:
            stored: dict[str, Any] = json.loads(path.read_bytes())
            check_format(stored.pop("format"), FORMAT, path)
            for side in ("inputs", "outputs"):
                stored[side] = tuple(map(Port.from_json, stored[side]))
            stored["profile"] = {
                name: Range(*(tuple(each[end]) for end in Range._fields)) for name, each in stored["profile"].items()
            }
            stored["plugins"] = tuple(stored["plugins"])
            record = EngineRecord(**stored)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BridgeError(f"{path}: is damaged, or is not an engine's record; build the engine again") from error
        if record.sha256 != files.sha256(engine):
            raise BridgeError(
                f"{engine}: is truncated, or is not the engine that {path.name} describes; copy or build both again"
            )
        return record

    def matching_runtime(self, engine: Path) -> runtimes.Runtime:
        try:
            return runtimes.load(self.runtime)
        except PluginError as error:
            raise BridgeError(
                f"{engine}: was built with {self.built_with}, and no other runtime can load it, but {error}"
            ) from error

    def why_it_may_not_load(self, runtime: str, gpu: str) -> str:
        remedy = f"build it again here from {quoted(self.source)}"
        if runtime != self.built_with:
            return f"it was built with {self.built_with}, and this is {runtime}; {remedy}"
        if gpu != self.target:
            return f"it was built for {self.target}, and this GPU is {gpu}; {remedy}"
        return "TensorRT cannot load it; the GPU may lack memory"

    def check_profile(self, shapes: Mapping[str, tuple[int, ...]], engine: Path) -> None:
        for name, bounds in self.profile.items():
            if not bounds.holds(shapes[name]):
                raise BridgeError(
                    f"{engine}: was built for {quoted(name)} from {show(bounds.min)} to {show(bounds.max)}, "
                    f"and this input is {show(shapes[name])}; build it again with --min-shape or --max-shape"
                )
