"""Rows for the layers that compute on tensors. tests/layers/rows.py explains them."""

from tests.layers.tools import unary
from tests.nets import inputs, layer

LOSS_INPUTS = inputs(x=(3, 4, 2, 5), label=(3, 1, 2, 5))
ROW_INPUTS = inputs(x=(5, 4), label=(5,))
ND_WINDOW = "kernel_shape { dim: [2, 3, 2] } stride_shape { dim: [1, 2, 2] } pad_shape { dim: [0, 1, 1] }"


def pooling(fields, tops="y"):
    return unary("Pooling", (2, 3, 6, 9), f"pooling_param {{ {fields} }}", tops)


def convolution(kind, shape, fields):
    return unary(kind, shape, f"convolution_param {{ num_output: 4 {fields} }}")


ROWS = {
    "accuracy_by_class": LOSS_INPUTS
    + layer("Accuracy", "x label", "y each", "accuracy_param { top_k: 2 ignore_label: 1 }"),
    "argmax_top3_inner_axis": unary("ArgMax", (2, 5, 4), "argmax_param { axis: -2 top_k: 3 }"),
    "contrastive": inputs(a=(6, 3), b=(6, 3), label=(6,))
    + layer("ContrastiveLoss", "a b label", "y", "contrastive_loss_param { margin: 3 }"),
    "contrastive_legacy": inputs(a=(6, 3), b=(6, 3), label=(6,))
    + layer("ContrastiveLoss", "a b label", "y", "contrastive_loss_param { margin: 7 legacy_version: true }"),
    "convolution_4d": convolution("Convolution", (1, 2, 3, 4, 3, 5), "kernel_size: 2"),
    "convolution_axis0": convolution("Convolution", (2, 5, 6), "kernel_size: 3 axis: 0"),
    "convolution_no_spatial_axes": convolution("Convolution", (3, 6), "kernel_size: 1 group: 2"),
    "crop_center": unary("CropCenter", (2, 3, 7, 9), "crop_center_param { crop_size: [0, 0, 1, 3] }"),
    "ctc": unary("CTCGreedyDecoder", (9, 2, 3)),
    "ctc_last_blank_no_merge": unary(
        "CTCGreedyDecoder", (9, 2, 3), "ctc_decoder_param { blank_index: -1 ctc_merge_repeated: false }"
    ),
    "deconvolution_3d": convolution("Deconvolution", (2, 2, 3, 2, 4), "kernel_size: [2, 3, 1] stride: 2 group: 2"),
    "deconvolution_strided_dilated": convolution(
        "Deconvolution", (2, 2, 3, 4), "kernel_size: [3, 2] stride: 2 dilation: [2, 3] pad: 1"
    ),
    "flip": unary("Flip", (2, 3, 4, 5), "flip_param { flip_height: true }"),
    "hinge": ROW_INPUTS + layer("HingeLoss", "x label", "y"),
    "hinge_l2": ROW_INPUTS + layer("HingeLoss", "x label", "y", "hinge_loss_param { norm: L2 }"),
    "im2col_3d_dilated": unary(
        "Im2col", (2, 2, 4, 5, 6), "convolution_param { kernel_size: 2 dilation: [1, 2, 3] pad: 1 }"
    ),
    "infogain": LOSS_INPUTS
    + layer("Parameter", "", "h", "parameter_param { shape { dim: [4, 4] } }")
    + layer("InfogainLoss", "x label h", "y"),
    "lrn_wide": unary("LRN", (2, 20, 3, 2), "lrn_param { local_size: 17 k: 2 }"),
    "lstm_unbroken": inputs(x=(4, 2, 3))
    + layer("ContinuationIndicator", "x", "cont", "continuation_indicator_param { time_step: 4 axis: 1 }")
    + layer("LSTM", "x cont", "y", "recurrent_param { num_output: 5 }"),
    "lstm_ocr": unary("Lstm", (4, 2, 3), "lstm_param { num_output: 5 }"),
    "lstm_unit": inputs(c=(1, 2, 3), gates=(1, 2, 12), cont=(1, 2)) + layer("LSTMUnit", "c gates cont", "cell h"),
    "multinomial": ROW_INPUTS + layer("MultinomialLogisticLoss", "x label", "y"),
    "nd_convolution": convolution("NdConvolution", (2, 2, 4, 5, 6), ND_WINDOW),
    "nd_pooling": unary("NdPooling", (2, 2, 4, 5, 6), f"pooling_param {{ {ND_WINDOW} }}"),
    "pooling_ave_empty_window": pooling("pool: AVE kernel_size: 1 stride: 3"),
    "pooling_global_mask": pooling("global_pooling: true", "y mask"),
    "pooling_mask_padded": pooling("kernel_h: 3 kernel_w: 2 stride: 2 pad: 1", "y mask"),
    "reverse": unary("Reverse", (3, 4, 2), "reverse_param { axis: 1 }"),
    "rnn_static_exposed": inputs(x=(4, 2, 3), cont=(4, 2), static=(2, 5), h0=(1, 2, 6))
    + layer("RNN", "x cont static h0", "y h", "recurrent_param { num_output: 6 expose_hidden: true }"),
    "sigmoid_cross_entropy": inputs(x=(3, 4), label=(3, 4))
    + layer("SigmoidCrossEntropyLoss", "x label", "y", "loss_param { ignore_label: 0 normalization: VALID }"),
    "softmax_loss_spatial": LOSS_INPUTS
    + layer("SoftmaxWithLoss", "x label", "y prob", "loss_param { ignore_label: 2 normalize: false }"),
    "spp_ave": unary("SPP", (2, 3, 11, 14), "spp_param { pyramid_height: 3 pool: AVE }"),
    "transpose": unary("Transpose", (2, 3, 4), "transpose_param { dim: [2, 0, 1] }"),
    "upsample_scale3": unary("Upsample", (2, 2, 5, 7), "upsample_param { scale: 3 }"),
}


CANNOT_VARY = {
    "batch": ["convolution_axis0", "lstm_unbroken", "lstm_unit", "rnn_static_exposed"],
    "spatial": ["ctc", "ctc_last_blank_no_merge", "lstm_ocr", "lstm_unbroken", "lstm_unit", "rnn_static_exposed"],
}

CHECKED_AGAINST_OPENCV = []
