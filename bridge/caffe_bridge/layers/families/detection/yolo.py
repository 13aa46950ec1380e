"""MobileNet-YOLO's detection output."""

import numpy as np

from caffe_bridge.caffe.fields import Fields, UInt
from caffe_bridge.core.shapes import Dim, Shape, count, require_equal, require_rank
from caffe_bridge.core.weights import Array
from caffe_bridge.layers.base import MANY
from caffe_bridge.layers.families.activations import sigmoid
from caffe_bridge.layers.families.detection.detector import Detector, lower_picked
from caffe_bridge.layers.families.detection.priors import lower_cells
from caffe_bridge.layers.families.detection.selection import Selection, gather_rows
from caffe_bridge.layers.graph import Graph, Value
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import counted, require


class Yolov3Parameter(Fields):
    num_classes: UInt = 20
    num_box: UInt = 3
    confidence_threshold: float = 0.01
    nms_threshold: float = 0.45
    biases: tuple[float, ...] = ()
    anchors_scale: tuple[UInt, ...] = ()
    mask_group_num: UInt = 2
    mask: tuple[UInt, ...] = ()
    gaussian_box: bool = False


@register
class Yolov3DetectionOutput(Detector):
    """One bottom for each scale. Suppression ignores classes, so each box has only its best one; labels start at 1."""

    type_name = "Yolov3DetectionOutput"
    fork = "eric612/MobileNet-YOLO"
    limits = "Each image is suppressed alone; the fork mixes a batch's boxes as image 0"
    bottom_count = (1, MANY)
    orders_by_label = False
    yolov3_detection_output_param: Yolov3Parameter

    @property
    def p(self) -> Yolov3Parameter:
        return self.yolov3_detection_output_param

    @property
    def rule(self) -> Selection:
        # The fork also drops an overlap equal to the threshold.
        return Selection(
            self.p.confidence_threshold, float(np.nextafter(np.float32(self.p.nms_threshold), np.float32(-1)))
        )

    @property
    def box_fields(self) -> int:
        return 8 if self.p.gaussian_box else 4

    def anchors(self, scale: int) -> Array:
        """[boxes, 2]: widths and heights in cells."""
        first = scale * (len(self.p.mask) // self.p.mask_group_num)
        sizes = [self.p.biases[2 * index : 2 * index + 2] for index in self.p.mask[first : first + self.p.num_box]]
        return np.array(sizes, np.float32) / np.float32(self.p.anchors_scale[scale])

    def capacity(self, *bottoms: Shape) -> Dim:
        p, channels = self.p, self.p.num_box * (self.box_fields + 1 + self.p.num_classes)
        require(
            p.mask_group_num == len(bottoms) <= len(p.anchors_scale) and all(p.anchors_scale),
            f"{counted(len(bottoms), 'bottom')} need that mask_group_num, and an anchors_scale each",
        )
        require(
            p.num_classes and 0 < p.num_box <= len(p.mask) // len(bottoms),
            "it needs classes, and num_box mask entries for each bottom",
        )
        require(2 * max(p.mask) + 2 <= len(p.biases), "its mask names an anchor that its biases do not have")
        require(0 < p.nms_threshold < 1, "nms_threshold must lie between 0 and 1")
        total: Dim = 0
        for bottom in bottoms:
            require_rank(bottom, 4, 4)
            require_equal(
                bottom[:2],
                (bottoms[0][0], channels),
                "each bottom's batch and channels, and those that num_box and num_classes give,",
            )
            total = total + count(bottom[2:]) * p.num_box
        return total

    def shapes(self, *bottoms: Shape) -> list[Shape]:
        tops = super().shapes(*bottoms)
        if bottoms[0][0] != 1 and not self.is_batched:
            self.warn("its fork mixes the boxes of a whole batch as image 0; here each image keeps its own")
        return tops

    def evidence(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        boxes, scores = [], []
        for scale, x in enumerate(bottoms):
            images, _, height, width = x.shape
            values = x.reshape(images, self.p.num_box, -1, height * width).transpose(0, 3, 1, 2)
            own, objectness = values[..., : self.box_fields], sigmoid(values[..., self.box_fields, None])
            if self.p.gaussian_box:
                own, objectness = own[..., ::2], objectness * (1 - sigmoid(own[..., 1::2]).mean(axis=-1, keepdims=True))
            cells = np.stack(np.divmod(np.arange(height * width), width)[::-1], axis=-1)[:, None]
            centre = (cells + sigmoid(own[..., :2])) / (width, height)
            size = np.exp(own[..., 2:]) * self.anchors(scale) / (width, height)
            boxes.append(np.concatenate([centre - size / 2, centre + size / 2], axis=-1).reshape(images, 1, -1, 4))
            scores.append(
                (sigmoid(values[..., self.box_fields + 1 :]) * objectness).reshape(images, 1, -1, self.p.num_classes)
            )
        return [np.concatenate(boxes, axis=2, dtype=np.float32), np.concatenate(scores, axis=2, dtype=np.float32)]

    def candidates(self, evidence: list[Array]) -> tuple[Array, Array, Array]:
        boxes, scores = evidence
        return boxes, scores.max(axis=3), scores.argmax(axis=3) + 1

    def lower_scale(self, g: Graph, x: Value, scale: int) -> tuple[Value, Value]:
        p, (height, width), fields = self.p, g.sizes(x)[2:], self.box_fields
        values = g.reshape(g.op("Transpose", x, perm=[0, 2, 3, 1]), [0, -1, p.num_box, fields + 1 + p.num_classes])
        squashed, spacing = g.op("Sigmoid", values), fields // 4
        objectness = g.slice(squashed, 3, fields, fields + 1)
        if p.gaussian_box:
            objectness = objectness * (1 - g.op("ReduceMean", g.op("Gather", squashed, [1, 3, 5, 7], axis=3), axes=[3]))
        centres = lower_cells(g, height, width) + g.op("Gather", squashed, [0, spacing] * 2, axis=3)
        reach = np.concatenate([-self.anchors(scale), self.anchors(scale)], axis=1) / 2
        corners = centres + g.op("Exp", g.op("Gather", values, [2 * spacing, 3 * spacing] * 2, axis=3)) * reach
        boxes = g.reshape(corners / g.cast(g.vector([width, height] * 2)), [0, 1, -1, 4])
        return boxes, g.reshape(g.slice(squashed, 3, fields + 1) * objectness, [0, 1, -1, p.num_classes])

    def lower_rows(self, g: Graph, bottoms: list[Value]) -> tuple[Value, Value]:
        scales = [self.lower_scale(g, x, scale) for scale, x in enumerate(bottoms)]
        boxes, scores = (g.op("Concat", *parts, axis=2) for parts in zip(*scales))
        g.mark_evidence(boxes, scores)
        best = g.op("ReduceMax", scores, axes=[3], keepdims=0)
        labels = g.reshape(g.cast(g.op("ArgMax", scores, axis=3)) + 1, [0, -1, 1])
        picks = self.rule.lower(g, boxes, best)
        return picks, lower_picked(g, picks, gather_rows(g, labels, picks, 1), best, boxes, picks)
