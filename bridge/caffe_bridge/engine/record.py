"""The Triton repositories of format 1 import the engine's record from here, so this name must stay."""

from caffe_bridge.artifacts.engine_record import EngineRecord

__all__ = ["EngineRecord"]
