"""Gives each layer its weights by Caffe's rules: by name, shared where `param` says so, else its filler."""

import math
from collections.abc import Sequence
from pathlib import Path

from caffe_bridge.caffe import stored as stored_blobs
from caffe_bridge.caffe.blocks import ParamSpec
from caffe_bridge.caffe.definition import LayerText
from caffe_bridge.caffe.stored import StoredBlob, StoredLayer
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Weights
from caffe_bridge.layers.base import WeightSpec
from caffe_bridge.load import fillers
from caffe_bridge.load.findings import Findings
from caffe_bridge.support import limits
from caffe_bridge.support.errors import Refusal, counted, listed, nearest, quoted, require

_OTHER_NET = "check that these weights are this net's, and the input shape"


def _shared_name(text: LayerText, index: int) -> str:
    return text.header.param[index].name if index < len(text.header.param) else ""


class Matcher:
    """`layers` is the whole net, since a layer outside the cut may hold a blob that one inside shares."""

    def __init__(
        self,
        layers: Sequence[LayerText],
        path: Path | None,
        stored: dict[str, StoredLayer],
        is_random: bool,
        findings: Findings,
    ) -> None:
        self.path, self.stored, self.is_random, self.findings = path, stored, is_random, findings
        self.owners: dict[str, LayerText] = {}
        for text in layers:
            self.owners.setdefault(text.header.name, text)
        loaded = sorted((name for name in self.owners if name in stored), key=lambda name: stored[name].position)
        # The last load of a shared blob wins.
        self.shared = {
            _shared_name(self.owners[name], index): blob
            for name in loaded
            for index, blob in enumerate(stored[name].blobs)
            if blob is not None
        }
        self.shared.pop("", None)
        self.made: dict[str, Weights] = {}
        self.missing: list[LayerText] = []
        self.found_any = False
        self.values = 0

    def own(self, text: LayerText) -> StoredLayer | None:
        if self.owners[text.header.name] is text and text.header.name in self.stored:
            return self.stored[text.header.name]
        return StoredLayer(tuple(map(stored_blobs.from_text, text.header.blobs)), 0) if text.header.blobs else None

    def weights(self, text: LayerText, specs: list[WeightSpec], gain: float) -> tuple[Weights, ...]:
        """`gain` scales the first blob of random weights, which is the one that meets the layer's input."""
        own = self.own(text)
        blobs = list(own.blobs) if own else []
        if own and (len(blobs) > len(specs) or (len(blobs) < len(specs) and not own.may_have_gaps)):
            raise Refusal(
                f"{self.path or 'the prototxt'} has {counted(len(blobs), 'blob')} for it, but it needs {len(specs)}; "
                f"{_OTHER_NET}"
            )
        self.found_any |= bool(blobs)
        weights, filled = [], []
        for index, spec in enumerate(specs):
            name = _shared_name(text, index)
            mine = blobs[index] if index < len(blobs) else None
            if mine is not None:
                self._check(mine, spec, index)
            if name in self.made:
                made = self.made[name]
                is_strict = text.header.param[index].share_mode is ParamSpec.DimCheckMode.STRICT
                require(
                    made.shape == spec.shape if is_strict else made.size == math.prod(spec.shape),
                    f"it needs the shared blob {quoted(name)} as {show(spec.shape)}, but that is {show(made.shape)}; "
                    "rename one",
                )
                weights.append(made.reshape(*spec.shape))
                continue
            source = self.shared.get(name, mine)
            if source is not None:
                require(
                    source.values.size == math.prod(spec.shape),
                    f"the shared blob {quoted(name)} in {self.path} is {show(source.shape)}, not {show(spec.shape)}; "
                    f"{_OTHER_NET}",
                )
                weights.append(source.values.reshape(*spec.shape))
            elif self.is_random:
                self.values += math.prod(spec.shape)
                require(
                    4 * self.values <= limits.WEIGHTS_BYTES,
                    f"the net's weights pass the limit of {limits.WEIGHTS_BYTES:,} bytes",
                )
                weights.append(fillers.random_weights(spec, f"{text.header.name}/{index}", 1 if index else gain))
            else:
                kept = fillers.kept_filler(spec)
                weights.append(kept or Weights(spec.shape, Weights.of(0).read))
                if spec.is_used:
                    filled.append(kept is not None and not (index == 0 and fillers.is_zero(spec)))
            if name:
                self.made[name] = weights[-1]
        if not all(filled):
            self.missing.append(text)
        elif filled:
            absence = f"{self.path} has no weights for it" if self.path else "no caffemodel was given"
            self.findings.warn(text, f"{absence}, so it keeps its filler, as in Caffe{self._hint(text)}")
        return tuple(weights)

    def _check(self, blob: StoredBlob, spec: WeightSpec, index: int) -> None:
        source = self.path or "the prototxt"
        require(
            blob.fits(spec.shape),
            f"its blob {index} in {source} is {show(blob.shape)}, but it needs {show(spec.shape)}; {_OTHER_NET}",
        )
        require(
            blob.is_whole,
            f"its blob {index} in {source} has {counted(blob.values.size, 'value')} for a shape of "
            f"{show(blob.shape)}; the file is damaged",
        )

    def _hint(self, text: LayerText) -> str:
        if self.owners[text.header.name] is not text and text.header.name in self.stored:
            return "; an earlier layer has the same name and takes them"
        if len(self.missing) + len(self.findings.warnings) > 200:
            return ""
        with_blobs = [name for name, layer in self.stored.items() if layer.blobs]
        match = nearest(
            text.header.name, [name for name in with_blobs if name not in self.owners] or with_blobs, cutoff=0
        )
        return f"; the nearest name there is {quoted(match)}" if match else ""

    def report_missing(self) -> None:
        """Layers whose weights would be random or all zero."""
        names = listed((text.header.name for text in self.missing), most=3)
        if self.missing and self.path is None:
            self.findings.general(
                f"{self.findings.source}: the net has weights ({names}) but no caffemodel was given; "
                "give it, or --random-weights to try the architecture alone"
            )
        elif len(self.missing) > 1 and not self.found_any:
            theirs = listed((name for name, layer in self.stored.items() if layer.blobs), most=3) or "none"
            self.findings.general(
                f"{self.path}: holds the weights of another net: it has {theirs}, and none of this net's ({names})"
            )
        else:
            for text in self.missing:
                cause = f"{self.path} has no weights for it, and Caffe would leave them random or zero"
                self.findings.refuse(
                    text,
                    f"{cause}{self._hint(text)}; rename the layer, or check that the file is this net's and not "
                    "truncated",
                )
