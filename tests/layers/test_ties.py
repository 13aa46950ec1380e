"""TensorRT promises no order among ties for ArgMax and TopK, so a graph must give Caffe's result under any."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.layers.family_rows import ROWS
from tests.layers.tools import unary
from tests.nets import both_results, converted, op_types


class TopK(OpRun):
    """ONNX's TopK, with ties in a shuffled order. The evaluator finds it by its name."""

    def _run(self, x, count, axis, largest, sorted):
        tie_breaks = np.random.default_rng(0).random(x.shape)
        places = np.lexsort((tie_breaks, -x), axis=axis).take(range(count[0]), axis)
        return np.take_along_axis(x, places, axis), places


CHOOSERS = {
    "best": ("ArgMax", (3, 5, 4), "argmax_param { axis: 1 }", "y"),
    "best_of_a_sample": ("ArgMax", (3, 5, 4), "argmax_param { out_max_val: true }", "y"),
    "best_three": ("ArgMax", (3, 9, 4), "argmax_param { axis: 1 top_k: 3 }", "y"),
    "best_nine_of_a_sample": ("ArgMax", (3, 5, 4), "argmax_param { top_k: 9 out_max_val: true }", "y"),
    "all_in_order": ("ArgMax", (3, 7), "argmax_param { axis: -1 top_k: 7 }", "y"),
    "global_mask": ("Pooling", (2, 3, 4, 5), "pooling_param { global_pooling: true }", "y mask"),
    "window_mask": ("Pooling", (2, 3, 4, 5), "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", "y mask"),
    "ctc": ("CTCGreedyDecoder", (9, 4, 5), "", "y"),
}


@pytest.mark.parametrize("dynamic", [None, "batch"])
@pytest.mark.parametrize("name", CHOOSERS)
def test_any_order_among_ties_gives_caffes_result(name, dynamic, here):
    text = unary(*CHOOSERS[name])
    x = np.random.default_rng(1).integers(0, 3, CHOOSERS[name][1]).astype(np.float32)
    wanted, from_onnxruntime = both_results(here, text, x, dynamic=dynamic)
    model = converted(here, text, dynamic=dynamic)
    assert "ArgMax" not in op_types(model)
    shuffled = ReferenceEvaluator(model, new_ops=[TopK]).run(list(wanted), {"x": x})
    for output, got in zip(wanted, shuffled):
        assert got.tolist() == from_onnxruntime[output].tolist() == wanted[output].tolist()


def test_more_places_than_tensorrt_can_rank_keep_caffes_order(here):
    x = np.arange(4000, dtype=np.float32)[None] % 2
    odd_then_even = [*range(3999, 0, -2), *range(3998, 198, -2)]
    for result in both_results(here, unary("ArgMax", x.shape, "argmax_param { axis: 1 top_k: 3900 }"), x):
        assert result["y"].tolist() == [odd_then_even]


@pytest.mark.parametrize("name", [name for name in ROWS if name.startswith(("argmax", "ctc", "pooling", "accuracy"))])
def test_no_graph_has_an_op_that_tensorrt_orders_freely_or_loops_over(name, here):
    assert not {"ArgMax", "ArgMin", "CumSum"} & set(op_types(converted(here, ROWS[name])))
