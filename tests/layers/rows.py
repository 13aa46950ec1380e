"""A net for each layer or parameter that no golden case has.

To add a layer, add rows here: each runs in the reference and onnxruntime, with fixed and varying shapes and in fp16,
and is built by TensorRT. Give it expected values in test_layer_values.py too.
"""

from tests.nets import inputs, layer

LOSS_INPUTS = inputs(x=(3, 4, 2, 5), label=(3, 1, 2, 5))
ROW_INPUTS = inputs(x=(5, 4), label=(5,))
YOLO = "num_classes: 3 num_box: 2 biases: [10, 14, 23, 27, 37, 58, 81, 82] mask: [2, 3, 0, 1] anchors_scale: [32, 16]"
PROPOSAL = "python_param {{ module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: \"{}\" }}"
DETECTION = "num_classes: 3 code_type: CENTER_SIZE nms_param { nms_threshold: 0.4 top_k: 9 } confidence_threshold: 0.2"
CLUSTERS = "width: [9, 20.5] height: [15, 12] variance: [0.1, 0.1, 0.2, 0.2]"
ND_WINDOW = "kernel_shape { dim: [2, 3, 2] } stride_shape { dim: [1, 2, 2] } pad_shape { dim: [0, 1, 1] }"


def unary(kind, shape, fields="", tops="y"):
    return inputs(x=shape) + layer(kind, "x", tops, fields)


def pooling(fields, tops="y"):
    return unary("Pooling", (2, 3, 6, 9), f"pooling_param {{ {fields} }}", tops)


def convolution(kind, shape, fields):
    return unary(kind, shape, f"convolution_param {{ num_output: 4 {fields} }}")


ROWS = {
    "accuracy_by_class": LOSS_INPUTS
    + layer("Accuracy", "x label", "y each", "accuracy_param { top_k: 2 ignore_label: 1 }"),
    "argmax_top3_inner_axis": unary("ArgMax", (2, 5, 4), "argmax_param { axis: -2 top_k: 3 }"),
    "batchnorm_rank1": unary("BatchNorm", (5,)),
    "bn_segnet_learn": unary("BN", (2, 3, 4, 5), "bn_param { bn_mode: LEARN }"),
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
    "l2_bare_normalize": unary("Normalize", (2, 5)),
    "l2_rank1": unary("L2Normalize", (5,)),
    "lrn_wide": unary("LRN", (2, 20, 3, 2), "lrn_param { local_size: 17 k: 2 }"),
    "lstm_unbroken": inputs(x=(4, 2, 3))
    + layer("ContinuationIndicator", "x", "cont", "continuation_indicator_param { time_step: 4 axis: 1 }")
    + layer("LSTM", "x cont", "y", "recurrent_param { num_output: 5 }"),
    "lstm_ocr": unary("Lstm", (4, 2, 3), "lstm_param { num_output: 5 }"),
    "lstm_unit": inputs(c=(1, 2, 3), gates=(1, 2, 12), cont=(1, 2)) + layer("LSTMUnit", "c gates cont", "cell h"),
    "memory_data": layer(
        "MemoryData", "", "x label", "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 5 }"
    )
    + layer("ReLU", "x", "y"),
    "multinomial": ROW_INPUTS + layer("MultinomialLogisticLoss", "x label", "y"),
    "nd_convolution": convolution("NdConvolution", (2, 2, 4, 5, 6), ND_WINDOW),
    "nd_pooling": unary("NdPooling", (2, 2, 4, 5, 6), f"pooling_param {{ {ND_WINDOW} }}"),
    "normalize_l1_two_tops": unary("Normalize", (2, 4, 3), "normalize_param { normalize_type: 'L1' }", "y norm"),
    "normalize_two_tops": unary("Normalize", (2, 4, 3, 2), "", "y norm"),
    "pooling_ave_empty_window": pooling("pool: AVE kernel_size: 1 stride: 3"),
    "pooling_global_mask": pooling("global_pooling: true", "y mask"),
    "pooling_mask_padded": pooling("kernel_h: 3 kernel_w: 2 stride: 2 pad: 1", "y mask"),
    "priorbox_clustered": inputs(map=(1, 2, 3, 4), image=(1, 3, 48, 64))
    + layer("PriorBoxClustered", "map image", "y", f"prior_box_param {{ {CLUSTERS} }}"),
    "proposal": inputs(scores=(1, 18, 5, 6), offsets=(1, 36, 5, 6), im_info=(1, 3))
    + layer(
        "Python",
        "scores offsets im_info",
        "rois best",
        PROPOSAL.format("{feat_stride: 16, scales: [1, 2, 4], pre_nms_topN: 60, post_nms_topN: 20}"),
    ),
    "psroi": inputs(x=(2, 18, 7, 9), rois=(6, 5))
    + layer("PSROIPooling", "x rois", "y", "psroi_pooling_param { spatial_scale: 0.25 output_dim: 2 group_size: 3 }"),
    "refinedet": inputs(loc=(2, 48), conf=(2, 36), priors=(1, 2, 48), arm_conf=(2, 24), arm_loc=(2, 48))
    + layer(
        "DetectionOutput",
        "loc conf priors arm_conf arm_loc",
        "y",
        f"detection_output_param {{ {DETECTION} objectness_score: 0.4 }}",
    ),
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
    "yolo": inputs(a=(2, 16, 2, 3), b=(2, 16, 4, 6))
    + layer(
        "Yolov3DetectionOutput", "a b", "y", f"yolov3_detection_output_param {{ {YOLO} confidence_threshold: 0.3 }}"
    ),
    "yolo_gaussian": inputs(a=(1, 24, 2, 3), b=(1, 24, 4, 6))
    + layer("Yolov3DetectionOutput", "a b", "y", f"yolov3_detection_output_param {{ {YOLO} gaussian_box: true }}"),
}

# The rows that test_opencv.py runs in OpenCV's own implementation of the layer.
CHECKED_AGAINST_OPENCV = ["priorbox_clustered", "proposal", "psroi"]
