"""Plans a net's steps and their precision, and lowers each into one graph."""

from dataclasses import dataclass

from caffe_bridge.core.options import Options
from caffe_bridge.export import fusion, precision
from caffe_bridge.export.builder import Builder, Op
from caffe_bridge.layers.graph import Value
from caffe_bridge.load.net import Blob, Net


@dataclass(frozen=True)
class Lowered:
    """`blobs` lacks those that were folded away. `evidence` is keyed by the choosing layer's first top."""

    ops: list[Op]
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    blobs: dict[Blob, Value]
    evidence: dict[Blob, list[Value]]
    half_blobs: list[Blob]


def lower(net: Net, options: Options) -> Lowered:
    steps = fusion.steps(net)
    half = precision.half_steps(net, steps, options.keep_fp32) if options.precision == "fp16" else set()
    g = Builder()
    inputs = {name: Value(g, blob.dtype, blob.shape) for name, blob in net.inputs.items()}
    values = {net.inputs[name]: value for name, value in inputs.items()}
    makers: dict[Blob, fusion.Step] = {}
    evidence: dict[Blob, list[Value]] = {}
    rounded: dict[Blob, Value] = {}
    for step in steps:
        head, indices = step.head, precision.index_bottoms(step)
        g.layer, g.label, g.float_type = head.name, head.label, "float16" if step in half else "float32"
        bottoms = [
            values[blob] if position in indices else g.cast(values[blob]) for position, blob in enumerate(head.bottoms)
        ]
        g.mark_evidence(*bottoms)
        for blob, value in zip(step.tops, step.lower(g, bottoms)):
            value.shape = blob.shape
            values[blob], makers[blob] = value, step
        if head.layer.makes_a_choice():
            evidence[step.tops[0]] = g.evidence
        touched = zip((*head.bottoms, *step.tops), (*bottoms, *(values[top] for top in step.tops)))
        rounded.update({blob: value for blob, value in touched if value.dtype == "float16"})

    outputs: dict[str, Value] = {}
    taken = set(inputs.values())
    for name, blob in net.outputs.items():
        g.layer, g.label = (makers[blob].head.name, makers[blob].head.label) if blob in makers else (blob.name, "")
        value = g.cast(values[blob], blob.dtype)
        outputs[name] = values[blob] = g.identity(value) if value in taken or value.constant is not None else value
        taken.add(outputs[name])

    ops = g.needed(list(outputs.values()))
    computed = {value for op in ops for value in op.outputs}
    blobs = {
        blob: value
        for blob, value in values.items()
        if (value in computed and blob in makers) or blob in net.outputs.values()
    }
    return Lowered(
        ops, inputs, outputs, blobs, evidence, [blob for blob, value in rounded.items() if value in computed]
    )
