"""The comparisons that `verify` makes on one input, between whichever sides it has."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from caffe_bridge.artifacts.onnx_file import OnnxFile
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.load.net import Blob, Net
from caffe_bridge.parity import boxes, compare, layerwise
from caffe_bridge.parity.results import BlobResult, Comparison, Tolerance
from caffe_bridge.runners.base import Feeds, Runner
from caffe_bridge.runners.ort import OrtRunner
from caffe_bridge.runners.reference import ReferenceRunner
from caffe_bridge.support.errors import quoted


class Judge:
    def __init__(self, net: Net | None, file: OnnxFile, engine: Runner | None, tolerance: Tolerance) -> None:
        self.net, self.file, self.engine, self.tolerance = net, file, engine, tolerance
        self.comparisons: list[Comparison] = []
        self.notes: list[str] = []
        self.too_large: set[Blob] = set()
        self._inputs = ""

    @cached_property
    def _as_it_stands(self) -> OrtRunner:
        return OrtRunner(self.file)

    def check(self, feeds: Feeds, expected: Mapping[str, Array] | None) -> dict[str, Array]:
        """Adds this input's comparisons, and gives onnxruntime's outputs."""
        self._inputs = ", ".join(f"{name} {show(array.shape)}" for name, array in feeds.items())
        standing = self._as_it_stands.run(feeds)
        near_ties = self._check_against_reference(self.net, feeds, standing) if self.net else []
        self.notes += near_ties
        if self.engine:
            self._add("the engine against onnxruntime", self._outputs(standing, self.engine.run(feeds)))
            if not self.comparisons[-1].passed and self.file.record and self.file.record.evidence:
                self.notes.append(
                    "an engine shows only its outputs, so a near-tie inside it cannot be told from a fault; "
                    "try another input"
                )
        if expected is not None:
            side, results = "onnxruntime", self._outputs(expected, standing, is_caffes=True)
            if self.net and near_ties and not all(result.passed for result in results):
                # Stored outputs cannot follow onnxruntime's choice, but they can vouch for the reference that did.
                side = "the reference, with its own choice at each near-tie,"
                results = self._outputs(expected, ReferenceRunner(self.net).run(feeds), is_caffes=True)
            self._add(f"{side} against the expected outputs", results)
        return standing

    def _add(self, title: str, results: list[BlobResult]) -> None:
        self.comparisons.append(Comparison(title, self._inputs, tuple(results)))

    def _walk(self, net: Net, feeds: Feeds, names: list[str]) -> tuple[layerwise.Walk, dict[str, Array]]:
        assert self.file.record
        with OrtRunner(self.file, names) as exposed:
            found = exposed.run(feeds)
        walk = layerwise.Walk(net, self.file.record, found, self.tolerance)
        return walk, walk.run(feeds)

    def _check_against_reference(self, net: Net, feeds: Feeds, standing: dict[str, Array]) -> list[str]:
        """Gives the near-ties that were excused."""
        record, title = self.file.record, "the file's outputs against the reference"
        if record is None:
            self._add(title, self._outputs(ReferenceRunner(net).run(feeds), standing))
            return []
        evidence = [name for names in record.evidence.values() for name in names if name]
        walk, wanted = self._walk(net, feeds, [*record.blobs.values(), *evidence])
        self._add("every blob in onnxruntime against the reference", walk.results)
        self.too_large |= walk.too_large
        near_ties, results = walk.near_ties, self._outputs(wanted, standing)
        if record.evidence and self.comparisons[-1].passed and not all(result.passed for result in results):
            # With nothing exposed onnxruntime fuses more, and may meet other near-ties. Expose the choices alone.
            choices = [
                record.blobs.get(top.key, "") for node in net.nodes if node.layer.makes_a_choice() for top in node.tops
            ]
            walk, wanted = self._walk(net, feeds, [*choices, *evidence])
            if all(result.passed for result in walk.results):
                results = self._outputs(wanted, standing)
                near_ties += walk.near_ties
        self._add(title, results)
        return near_ties

    def _outputs(
        self, wanted: Mapping[str, Array], got: Mapping[str, Array], is_caffes: bool = False
    ) -> list[BlobResult]:
        makers = {top: node for node in self.net.nodes for top in node.tops} if self.net else {}
        has_regions = any(node.layer.row_kind == "regions" for node in makers.values())
        results = []
        for name, value in wanted.items():
            blob = self.net.outputs.get(name) if self.net else None
            node = makers.get(blob) if blob else None
            label = node.label if node else f"output {quoted(name)}"
            if name not in got:
                missing = compare.values(name, label, value, np.zeros((*value.shape, 0)), self.tolerance)
                results.append(replace(missing, detail="the model has no such output"))
                continue
            theirs = got[name]
            if (
                is_caffes
                and has_regions
                and value.shape[1:] == theirs.shape[1:]
                and value.ndim
                and not boxes.is_box_table(value)
            ):
                theirs = theirs[: len(value)]  # Caffe has no rows for the padding regions.
            if blob:
                results.append(
                    replace(layerwise.judge_top(node, blob, label, value, theirs, self.tolerance), blob=name)
                )
            elif self._selects_boxes and boxes.is_box_table(value) and value.ndim > 2:
                results.append(boxes.matched(name, label, value, theirs, self.tolerance))
            else:
                results.append(compare.values(name, label, value, theirs, self.tolerance))
        return results

    @cached_property
    def _selects_boxes(self) -> bool:
        return any("SelectBoxes" in (node.op_type, *node.name.split("/")) for node in self.file.model.graph.node)

    def keep_fp32(self) -> list[str]:
        """The layers that make or read a blob too large for fp16, if one is held in it."""
        record = self.file.record
        if not (self.net and record and any(blob.key in record.half_blobs for blob in self.too_large)):
            return []
        names = [
            node.name
            for node in self.net.nodes
            if self.too_large.intersection((*node.bottoms, *node.tops)) and node.place
        ]
        return list(dict.fromkeys([*record.options.keep_fp32, *names]))
