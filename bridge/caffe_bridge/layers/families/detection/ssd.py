"""SSD's and RefineDet's DetectionOutput."""

import enum

import numpy as np

from caffe_bridge.caffe.fields import Fields, Ignored, UInt
from caffe_bridge.core.shapes import Dim, Shape, count, example, require_equal, require_rank, show
from caffe_bridge.core.weights import Array
from caffe_bridge.layers.base import Role
from caffe_bridge.layers.families.detection.detector import Detector, lower_picked
from caffe_bridge.layers.families.detection.selection import Selection
from caffe_bridge.layers.families.pooling import LOWEST
from caffe_bridge.layers.graph import Graph, Value, product
from caffe_bridge.layers.registry import register
from caffe_bridge.support.errors import require


class CodeType(enum.Enum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


class NmsParameter(Fields):
    nms_threshold: float = 0.3
    top_k: int = -1
    eta: float = 1


class SaveOutputParameter(Fields):
    """Where Caffe also wrote its boxes. These paths are never opened."""

    output_directory: str = ""
    output_name_prefix: str = ""
    output_format: str = ""
    label_map_file: str = ""
    name_size_file: str = ""
    num_test_image: UInt = 0
    resize_param: Ignored


class DetectionOutputParameter(Fields):
    num_classes: UInt = 0
    share_location: bool = True
    background_label_id: int = 0
    nms_param: NmsParameter
    code_type: CodeType = CodeType.CORNER
    variance_encoded_in_target: bool = False
    keep_top_k: int = -1
    confidence_threshold: float = LOWEST
    objectness_score: float = 0.01
    save_output_param: SaveOutputParameter
    visualize: bool = False
    visualize_threshold: float = 0
    save_file: str = ""


@register
class DetectionOutput(Detector):
    """Bottoms: offsets, scores and priors. RefineDet adds its first stage's scores, and then its offsets."""

    type_name = "DetectionOutput"
    fork = "weiliu89/caffe, sfzhang15/RefineDet"
    bottom_count = (3, 5)
    orders_by_label = True
    detection_output_param: DetectionOutputParameter

    @property
    def rule(self) -> Selection:
        p, nms = self.detection_output_param, self.detection_output_param.nms_param
        return Selection(p.confidence_threshold, nms.nms_threshold, nms.eta, top_k=nms.top_k, keep_top_k=p.keep_top_k)

    @property
    def labels(self) -> list[int]:
        return [
            c
            for c in range(self.detection_output_param.num_classes)
            if c != self.detection_output_param.background_label_id
        ]

    @property
    def box_sets(self) -> int:
        return 1 if self.detection_output_param.share_location else self.detection_output_param.num_classes

    @property
    def is_refined(self) -> bool:
        """With `visualize`, SSD's fourth bottom is the picture to draw on."""
        return len(self.site.bottoms) == 5 or (
            len(self.site.bottoms) == 4 and not self.detection_output_param.visualize
        )

    def capacity(self, *bottoms: Shape) -> Dim:
        p, (offsets, scores, priors, *first_stage) = self.detection_output_param, bottoms
        require_rank(priors, 3, 4)
        require(
            priors[1] == 2 and example(count(priors[2:])) % 4 == 0, f"its priors must be 1x2x4P, not {show(priors)}"
        )
        number = count(priors[2:]) // 4
        blobs = [("offsets", offsets, 4 * self.box_sets), ("scores", scores, p.num_classes)]
        blobs += zip(("first-stage scores", "first-stage offsets"), first_stage if self.is_refined else [], (2, 4))
        for name, blob, width in blobs:
            require_rank(blob, 2)
            require_equal(blob[:1], offsets[:1], "the bottoms' batches")
            require(
                example(count(blob[1:])) == example(number) * width,
                f"{example(number)} priors need {example(number) * width} {name} an image, not "
                f"{example(count(blob[1:]))}; "
                "check num_classes, or the net may be for a fork that makes other priors",
            )
        require(self.labels, "num_classes must count at least one class beside the background")
        require(p.share_location or len(bottoms) < 5, "RefineDet's offsets need share_location: true")
        require(
            not (p.share_location and p.background_label_id == -1),
            "Caffe aborts on background_label_id -1 with shared locations; use num_classes for no background",
        )
        require(p.keep_top_k and p.nms_param.top_k, "a top_k or keep_top_k of 0 keeps no box; use -1 for no limit")
        require(
            p.nms_param.nms_threshold >= 0 and 0 < p.nms_param.eta <= 1,
            "nms_threshold must not be negative, and eta must be above 0 and at most 1",
        )
        return self.rule.capacity(len(self.labels), number)

    def decode(self, priors: Array, variances: Array, offsets: Array) -> Array:
        p = self.detection_output_param
        moves = offsets if p.variance_encoded_in_target else offsets * variances
        low, high = priors[..., :2], priors[..., 2:]
        if p.code_type is CodeType.CENTER_SIZE:
            centre, size = moves[..., :2] * (high - low) + (low + high) / 2, np.exp(moves[..., 2:]) * (high - low)
            return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)
        return np.asarray(priors + (moves if p.code_type is CodeType.CORNER else moves * np.tile(high - low, 2)))

    def evidence(self, bottoms: list[Array], weights: list[Array]) -> list[Array]:
        p, images = self.detection_output_param, len(bottoms[0])
        priors, variances = bottoms[2][0].reshape(2, -1, 4)
        if len(bottoms) == 5:
            priors = self.decode(priors, variances, bottoms[4].reshape(images, 1, -1, 4))
        offsets = bottoms[0].reshape(images, -1, self.box_sets, 4).swapaxes(1, 2)
        boxes = self.decode(priors, variances, offsets if p.share_location else offsets[:, self.labels])
        scores = bottoms[1].reshape(images, -1, p.num_classes).swapaxes(1, 2)[:, self.labels]
        return [boxes, scores, bottoms[3].reshape(images, 1, -1, 2)[..., 1]] if self.is_refined else [boxes, scores]

    def candidates(self, evidence: list[Array]) -> tuple[Array, Array, Array]:
        boxes, scores, *objectness = evidence
        labels = np.array(self.labels)[:, None]
        if objectness:
            is_background = objectness[0] < np.float32(self.detection_output_param.objectness_score)
            scores = np.where(is_background, (labels == 0).astype(np.float32), scores)
        return boxes, scores, labels

    def lower_decode(self, g: Graph, priors: Value, variances: Value, offsets: Value) -> Value:
        p = self.detection_output_param
        moves = offsets if p.variance_encoded_in_target else offsets * variances
        if p.code_type is CodeType.CORNER:
            return priors + moves
        low, high = g.slice(priors, -1, 0, 2), g.slice(priors, -1, 2)
        size = high - low
        if p.code_type is CodeType.CORNER_SIZE:
            return priors + moves * g.op("Concat", size, size, axis=-1)
        centre, half = (
            g.slice(moves, -1, 0, 2) * size + (low + high) * 0.5,
            g.op("Exp", g.slice(moves, -1, 2)) * (size * 0.5),
        )
        return g.op("Concat", centre - half, centre + half, axis=-1)

    def lower_rows(self, g: Graph, bottoms: list[Value]) -> tuple[Value, Value]:
        p, first_priors = (
            self.detection_output_param,
            g.slice(bottoms[2], 0, 0, 1) if bottoms[2].known_shape[0] != 1 else bottoms[2],
        )
        priors, variances = (g.reshape(g.slice(first_priors, 1, half, half + 1), [1, 1, -1, 4]) for half in (0, 1))
        if len(bottoms) == 5:
            priors = self.lower_decode(g, priors, variances, g.reshape(bottoms[4], [0, 1, -1, 4]))
        if p.share_location:
            offsets = g.reshape(bottoms[0], [0, 1, -1, 4])
        else:
            by_class = g.op("Transpose", g.reshape(bottoms[0], [0, -1, p.num_classes, 4]), perm=[0, 2, 1, 3])
            offsets = g.op("Gather", by_class, self.labels, axis=1)
        boxes = self.lower_decode(g, priors, variances, offsets)
        every_score = g.op("Transpose", g.reshape(bottoms[1], [0, -1, p.num_classes]), perm=[0, 2, 1])
        scores, labels = g.op("Gather", every_score, self.labels, axis=1), np.array(self.labels, np.float32)[:, None]
        if self.is_refined:
            objectness = g.reshape(g.slice(g.reshape(bottoms[3], [0, -1, 2]), 2, 1), [0, 1, -1])
            g.mark_evidence(boxes, scores, objectness)
            scores = g.op("Where", objectness < p.objectness_score, (labels == 0).astype(np.float32), scores)
        else:
            g.mark_evidence(boxes, scores)
        picks = self.rule.lower(g, boxes, scores)
        number = g.cast(product(g.sizes(bottoms[2])[2:]) // 4, "int32")
        class_index = g.op("Max", picks, 0) // number
        box_index = picks - class_index * number if p.share_location else picks
        return picks, lower_picked(g, picks, g.op("Gather", labels, class_index), scores, boxes, box_index)

    def roles(self, *bottoms: Shape) -> dict[int, Role]:
        return {1: Role("score"), 2: Role("priors")} | ({3: Role("score")} if self.is_refined else {})
