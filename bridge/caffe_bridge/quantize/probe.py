"""Runs a plan in onnxruntime, to see some of its values."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import onnxruntime

from caffe_bridge.core.weights import Array
from caffe_bridge.export import lowering, writer
from caffe_bridge.export.lowering import Lowered
from caffe_bridge.export.plan import Plan
from caffe_bridge.export.protos import Skeleton
from caffe_bridge.load.net import Blob, Net
from caffe_bridge.runners.base import Feeds
from caffe_bridge.support import files
from caffe_bridge.support.errors import BridgeError


class Session:
    """A lowered graph in onnxruntime. It runs on one thread, so its sums do not depend on the machine's cores."""

    def __init__(self, net: Net, lowered: Lowered) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        # Its own integer kernels would round differently from the graph.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        skeleton = Skeleton(lowered, net)
        self._input_names = {name: skeleton.names[value] for name, value in lowered.inputs.items()}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "probe.onnx"
            writer.write(skeleton.model, skeleton.constants, path)
            try:
                with files.utf8_name(path) as name:
                    self._session = onnxruntime.InferenceSession(name, options, providers=["CPUExecutionProvider"])
            except Exception as error:  # its errors share no base class
                raise BridgeError(f"--calibrate: onnxruntime cannot load the model: {error}") from error

    def run(self, feeds: Feeds) -> list[Array]:
        """The graph's outputs, in order.

        Raises:
            BridgeError: The model cannot run on these inputs.
        """
        try:
            return list(self._session.run(None, {self._input_names[name]: each for name, each in feeds.items()}))
        except Exception as error:
            raise BridgeError(f"onnxruntime cannot run the model on it: {error}") from error


class Probe:
    """Gives the blobs `wanted` of a plan. Blobs that are `supplied` come from the caller, and not from their steps."""

    def __init__(self, net: Net, plan: Plan, wanted: Iterable[Blob], supplied: Iterable[Blob] = ()) -> None:
        self._wanted = list(dict.fromkeys(wanted))
        self._supplied = {f"/supplied/{blob.key}": blob for blob in supplied}
        outputs = {f"/wanted/{blob.key}": blob for blob in self._wanted}
        probed = replace(net, inputs=net.inputs | self._supplied, outputs=outputs, output_ports=())
        steps = [step for step in plan.steps if set(step.tops).isdisjoint(self._supplied.values())]
        self._session = Session(probed, lowering.lower(probed, replace(plan, steps=steps)))

    def run(self, feeds: Feeds, supplies: Mapping[Blob, Array] | None = None) -> dict[Blob, Array]:
        """The wanted blobs for one sample.

        Raises:
            BridgeError: The model cannot run on it.
        """
        supplied = {name: (supplies or {})[blob] for name, blob in self._supplied.items()}
        return dict(zip(self._wanted, self._session.run({**feeds, **supplied})))
