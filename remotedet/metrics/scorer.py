"""Collects matches image by image and turns them into scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from ultralytics.utils.metrics import ap_per_class

from remotedet.geometry import boxes_to_corners, corners_to_boxes
from remotedet.geometry.compiled import as_boxes, as_corners
from remotedet.metrics.matching import HIT, IGNORED, IOU_THRESHOLDS, WORKING_CONFIDENCE, Truth, match_image
from remotedet.metrics.precision import PrecisionRecall
from remotedet.metrics.scores import Scores, class_mean


class Scorer:
    """Keeps about 20 bytes a detection, and no boxes."""

    def __init__(self, names: Sequence[str] | Mapping[int, str]) -> None:
        self.names = [str(names[index]) for index in range(len(names))]
        count = len(self.names)
        self._labelled = np.zeros(count, bool)
        self._objects = np.zeros(count, np.int64)  # those that must be found: the difficult ones are left out
        self._confusion = np.zeros((count + 1, count + 1), np.int64)
        self._confidences = [np.empty(0)]
        self._classes = [np.empty(0, np.int16)]
        self._by_polygon = [np.empty((0, len(IOU_THRESHOLDS)), np.int8)]
        self._by_probiou = [np.empty(0, np.int8)]

    def add(
        self,
        boxes: ArrayLike,
        confidences: ArrayLike,
        classes: ArrayLike,
        truth_corners: ArrayLike,
        truth_classes: ArrayLike,
        truth_difficult: ArrayLike,
    ) -> None:
        """Score one image. `boxes` may be (N, 5) boxes or (N, 4, 2) corners; any non-zero flag means difficult."""
        corners, boxes = _corners_and_boxes(boxes)
        confidences, classes = np.asarray(confidences, np.float64).ravel(), self._class_ids(classes)
        difficult = np.asarray(truth_difficult).ravel() != 0
        truth = Truth(as_corners(truth_corners), self._class_ids(truth_classes), difficult)
        if not len(boxes) == len(confidences) == len(classes):
            raise ValueError("each detection needs one box, one confidence and one class")
        if not len(truth.corners) == len(truth.classes) == len(truth.difficult):
            raise ValueError("each labelled object needs four corners, one class and one difficult flag")
        if not np.isfinite(confidences).all():
            raise ValueError("confidences must be finite")

        order = np.argsort(-confidences, kind="stable")
        confidences, classes = confidences[order], classes[order]
        matches = match_image(corners[order], boxes[order], confidences, classes, truth, len(self.names))
        self._confidences.append(confidences)
        self._classes.append(classes.astype(np.int16))
        self._by_polygon.append(matches.by_polygon)
        self._by_probiou.append(matches.by_probiou)
        self._confusion += matches.confusion
        self._labelled[truth.classes] = True
        self._objects += np.bincount(truth.classes[~truth.difficult], minlength=len(self.names))

    def result(self) -> Scores:
        confidences, classes = np.concatenate(self._confidences), np.concatenate(self._classes)
        by_polygon = np.concatenate(self._by_polygon)
        probiou_aps = self._probiou_aps(confidences, classes)
        per_class, curves = {}, {}
        for index in np.flatnonzero(self._labelled):
            name, objects = self.names[index], int(self._objects[index])
            members = np.flatnonzero(classes == index)
            ranked = members[np.argsort(-confidences[members], kind="stable")]
            outcomes = np.ascontiguousarray(by_polygon[ranked].T)  # (thresholds, detections)
            by_threshold = [PrecisionRecall.from_outcomes(row, objects) for row in outcomes]
            confident = outcomes[0, confidences[ranked] >= WORKING_CONFIDENCE]
            hits, claims = int(np.sum(confident == HIT)), int(np.sum(confident != IGNORED))
            curves[name] = by_threshold[0]
            per_class[name] = {
                "objects": objects,
                "ap50": by_threshold[0].area(),
                "ap50_voc07": by_threshold[0].eleven_point_mean(),
                "ap50_95": float(np.mean([curve.area() for curve in by_threshold])),
                "ap50_probiou": float(probiou_aps[index]),
                "precision": hits / max(claims, 1),
                "recall": hits / max(objects, 1),
            }
        return Scores(
            map50=class_mean(per_class, "ap50"),
            map50_voc07=class_mean(per_class, "ap50_voc07"),
            map50_95=class_mean(per_class, "ap50_95"),
            map50_probiou=class_mean(per_class, "ap50_probiou"),
            per_class=per_class,
            names=self.names,
            curves=curves,
            confusion=self._confusion.copy(),
        )

    def _probiou_aps(self, confidences: np.ndarray, classes: np.ndarray) -> np.ndarray:
        aps = np.zeros(len(self.names))
        outcomes = np.concatenate(self._by_probiou)
        counted = outcomes != IGNORED
        if self._objects.any():
            hits = outcomes[counted, None] == HIT
            truth_classes = np.repeat(np.arange(len(self.names)), self._objects)
            figures, scored_classes = ap_per_class(hits, confidences[counted], classes[counted], truth_classes)[5:7]
            aps[scored_classes] = figures[:, 0]
        return aps

    def _class_ids(self, classes: ArrayLike) -> np.ndarray:
        ids = np.array(classes, np.int64).ravel()
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(self.names):
            raise ValueError(f"class ids must lie in 0..{len(self.names) - 1}, not {ids.min()}..{ids.max()}")
        return ids


def _corners_and_boxes(shapes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    if np.shape(shapes)[-1] == 5:
        return boxes_to_corners(shapes), as_boxes(shapes)
    return as_corners(shapes), corners_to_boxes(shapes)
