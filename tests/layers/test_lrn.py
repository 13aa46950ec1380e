"""LRN on large pictures has a faster form for onnxruntime, which must change nothing for TensorRT."""

import pytest

from tests.layers.family_rows import ROWS
from tests.layers.tools import unary
from tests.nets import converted


def nodes_of(model):
    return [(node.domain, node.op_type) for node in model.graph.node]


def test_only_a_large_plane_takes_the_faster_form(here):
    assert nodes_of(converted(here, ROWS["lrn_large"])) == [("caffe_bridge", "LRN")]
    assert nodes_of(converted(here, unary("LRN", (1, 4, 56, 56)))) == [("", "LRN")]


def test_standard_ops_have_the_standard_lrn(here):
    model = converted(here, ROWS["lrn_large"], standard_ops=True)
    assert nodes_of(model) == [("", "LRN")]
    assert not model.functions


@pytest.mark.rtx
def test_tensorrts_parser_reads_the_file_as_its_own_lrn_layer(here):
    import tensorrt_rtx as trt

    converted(here, ROWS["lrn_large_other_beta"])
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    assert parser.parse_from_file("net.onnx")
    assert [network.get_layer(index).type for index in range(network.num_layers)] == [trt.LayerType.LRN]
