"""Rows for the detection layers. tests/layers/rows.py explains them."""

from tests.nets import inputs, layer

YOLO = "num_classes: 3 num_box: 2 biases: [10, 14, 23, 27, 37, 58, 81, 82] mask: [2, 3, 0, 1] anchors_scale: [32, 16]"
PROPOSAL = "python_param {{ module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: \"{}\" }}"
DETECTION = "num_classes: 3 code_type: CENTER_SIZE nms_param { nms_threshold: 0.4 top_k: 9 } confidence_threshold: 0.2"
CLUSTERS = "width: [9, 20.5] height: [15, 12] variance: [0.1, 0.1, 0.2, 0.2]"

ROWS = {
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
    "yolo": inputs(a=(2, 16, 2, 3), b=(2, 16, 4, 6))
    + layer(
        "Yolov3DetectionOutput", "a b", "y", f"yolov3_detection_output_param {{ {YOLO} confidence_threshold: 0.3 }}"
    ),
    "yolo_gaussian": inputs(a=(1, 24, 2, 3), b=(1, 24, 4, 6))
    + layer("Yolov3DetectionOutput", "a b", "y", f"yolov3_detection_output_param {{ {YOLO} gaussian_box: true }}"),
}

CANNOT_VARY = {"batch": ["proposal"], "spatial": []}

CHECKED_AGAINST_OPENCV = ["priorbox_clustered", "proposal", "psroi"]
