"""Reports the obstacles whose remedy depends on the whole net, with the exact options that get past them."""

import shlex
from collections.abc import Collection, Mapping

from caffe_bridge.caffe.stored import StoredLayer
from caffe_bridge.core.options import Options
from caffe_bridge.load import training, wiring
from caffe_bridge.load.findings import Findings
from caffe_bridge.load.wiring import Cut, Wire, Wired
from caffe_bridge.support.errors import listed, quoted, suggestion

# Finding the nearest name is slow, and a file may have thousands of wrong ones.
_MOST_SUGGESTIONS = 20


def report_unshaped(
    unshaped: Mapping[Wire, Wired],
    layers: list[Wired],
    stored: Mapping[str, StoredLayer],
    options: Options,
    findings: Findings,
) -> None:
    """Refuse each source of an input whose shape is not known.

    Args:
        unshaped: Those inputs, each with the layer whose top it is.
        layers: The whole net.
        stored: The caffemodel's layers, which may show the number of channels.
        options: The options that were given.
        findings: Takes the obstacles.
    """
    for source in dict.fromkeys(unshaped.values()):
        tops = listed(top.name for top in source.tops if top in unshaped)
        if source.text.is_data_layer:
            cause = f"it is a data layer, as in a training net, and the prototxt does not give the shape of {tops}"
        else:
            cause = f"it does not give the shape of {tops}"
        findings.refuse(source.text, f"{cause}; {training.proposal(layers, stored, options, set(unshaped))}")


def report_stranded(cut: Cut, unknown: Mapping[Wired, str], findings: Findings) -> None:
    """Refuse each layer that has an unknown type, or reads a blob that no layer writes.

    Args:
        cut: The layers that are kept.
        unknown: The layers of unknown type, each with the cause in words.
        findings: Takes the obstacles.
    """
    unfed = [layer for layer in cut.layers if layer.unwritten]
    if not (unknown or unfed):
        return
    to_option = _option_that_cuts_off({*unknown, *unfed}, cut)
    for layer, cause in unknown.items():
        remedy = f"cut it off with {to_option or '--to'}, or write it as a class for --custom-layers"
        findings.refuse(layer.text, f"{cause}; {remedy}")

    missing = [(layer, name) for layer in unfed for name in layer.unwritten]
    for position, (layer, name) in enumerate(missing):
        if layer.is_criterion and to_option:
            remedy = f"; it only scores the net while training, so cut it off with {to_option}"
        else:
            earlier = wiring.last_values(cut.layers[: cut.layers.index(layer)]) if position < _MOST_SUGGESTIONS else {}
            remedy = suggestion(name, earlier, "check the layers' order, phases and stages")
        findings.refuse(layer.text, f"no earlier layer has the top {quoted(name)}{remedy}")


def _option_that_cuts_off(stranded: Collection[Wired], cut: Cut) -> str | None:
    """The --to that keeps all but these layers. None if they are not the net's tail, since a cut then loses more."""
    lost = wiring.descendants(cut.layers, (top for layer in stranded for top in layer.tops))
    dropped = {layer for layer in cut.layers if layer in stranded or lost.intersection(layer.bottoms)}
    if not all(layer in stranded or layer.is_criterion or layer.is_silence for layer in dropped):
        return None

    kept = [layer for layer in cut.layers if layer not in dropped]
    # The caller needs all that an unknown layer read, to do its work. Of what a loss read, only the ends matter.
    handed_over = wiring.bottoms_of(layer for layer in dropped if not (layer.is_criterion or layer.is_silence))
    scored = wiring.bottoms_of(layer for layer in dropped if layer.is_criterion) - wiring.bottoms_of(kept)
    wanted = {*cut.outputs, *handed_over, *scored}
    outputs = [top for layer in kept if layer.bottoms for top in layer.tops if top in wanted]
    latest = wiring.last_values(cut.layers)
    if not outputs or any(latest[output.name] != output for output in outputs):
        return None
    return f"--to {shlex.quote(','.join(output.name for output in outputs))}"
