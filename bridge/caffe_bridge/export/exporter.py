"""Writes a loaded net as an ONNX file that records how it was made."""

from dataclasses import replace
from pathlib import Path

from caffe_bridge.artifacts import onnx_record
from caffe_bridge.core.options import Options
from caffe_bridge.export import lowering, standard_ops, writer
from caffe_bridge.export.protos import Skeleton
from caffe_bridge.load.loader import Loaded, Sources


def export(
    loaded: Loaded, sources: Sources, options: Options, path: Path
) -> tuple[onnx_record.Record, int, list[Path]]:
    """Gives the record, the number of nodes, and the files written."""
    net = loaded.net
    lowered = lowering.lower(net, options)
    skeleton = Skeleton(lowered, net.name)
    names = skeleton.names
    made = onnx_record.Record(
        prototxt=sources.prototxt.name,
        weights=sources.weights.name if sources.weights else None,
        options=options,
        mean=loaded.mean,
        inputs=net.ports,
        outputs=tuple(
            replace(port, shape=tuple(skeleton.shape(lowered.outputs[port.name]) or ())) for port in net.output_ports
        ),
        blobs={blob.key: names[value] for blob, value in lowered.blobs.items()},
        evidence={
            top.key: [names.get(value) if value.constant is None else None for value in values]
            for top, values in lowered.evidence.items()
        },
        half_blobs=[blob.key for blob in lowered.half_blobs],
        independent_samples=net.has_independent_samples,
    )
    model = skeleton.model
    model.metadata_props.add(key=onnx_record.KEY, value=made.dumps())
    constants = skeleton.constants
    if options.standard_ops:
        constants = standard_ops.rewrite(model, constants)
    return made, len(model.graph.node), writer.write(model, constants, path)
