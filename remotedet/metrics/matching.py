"""Decides which detections of one image are right."""

from typing import NamedTuple

import numpy as np

from remotedet.geometry import corners_to_boxes, polygon_iou
from remotedet.geometry.compiled import kernel
from remotedet.metrics.probiou import probiou

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# The confidence at which precision, recall and the confusion matrix are read: predict's default.
WORKING_CONFIDENCE = 0.25
HIT, FALSE_ALARM, IGNORED = 1, 0, -1
# An IoU of exactly the threshold is a miss, and whole-pixel labels do land on it, so rounding must not decide.
ROUNDING = 1e-12
# A large scene is matched a slice of detections at a time, to keep its IoU matrices small.
PAIRS_AT_ONCE = 1 << 20


class Truth(NamedTuple):
    corners: np.ndarray
    classes: np.ndarray
    difficult: np.ndarray


class Matches(NamedTuple):
    by_polygon: np.ndarray  # (N, thresholds) of HIT, FALSE_ALARM or IGNORED
    by_probiou: np.ndarray  # (N,) of the same, at 0.5
    confusion: np.ndarray  # counts by [true class, detected class]; the last of each is the background


def match_image(
    corners: np.ndarray, boxes: np.ndarray, confidences: np.ndarray, classes: np.ndarray, truth: Truth, class_count: int
) -> Matches:
    """The detections must come best first, as both corners and boxes."""
    by_polygon = np.full((len(boxes), len(IOU_THRESHOLDS)), FALSE_ALARM, np.int8)
    by_probiou = np.full(len(boxes), FALSE_ALARM, np.int8)
    confusion = np.zeros((class_count + 1, class_count + 1), np.int64)
    objects = len(truth.classes)
    taken_by_polygon = np.zeros((objects, len(IOU_THRESHOLDS)), bool)
    taken_by_probiou, found = np.zeros(objects, bool), np.zeros(objects, bool)
    truth_boxes = corners_to_boxes(truth.corners)
    labels = truth.classes, truth.difficult

    step = max(PAIRS_AT_ONCE // max(objects, 1), 1)
    for start in range(0, len(boxes), step):
        part = slice(start, start + step)
        iou = polygon_iou(corners[part], truth.corners)
        _match_as_dota(iou, classes[part], *labels, taken_by_polygon, by_polygon[part])
        confident = np.count_nonzero(confidences[part] >= WORKING_CONFIDENCE)
        _count_confusions(iou[:confident], classes[part], *labels, found, confusion)
        likeness = probiou(truth_boxes, boxes[part])
        _match_as_ultralytics(likeness, classes[part], *labels, taken_by_probiou, by_probiou[part])
    confusion[:, -1] += np.bincount(truth.classes[~found & ~truth.difficult], minlength=class_count + 1)
    return Matches(by_polygon, by_probiou, confusion)


@kernel
def _match_as_dota(
    iou: np.ndarray,
    classes: np.ndarray,
    truth_classes: np.ndarray,
    difficult: np.ndarray,
    taken: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """A detection is judged against the object of its class that it overlaps most, even if that one is taken."""
    for detection in range(len(iou)):
        best, best_iou = -1, 0.0
        for target in range(len(truth_classes)):
            if iou[detection, target] > best_iou and truth_classes[target] == classes[detection]:
                best, best_iou = target, iou[detection, target]
        for level in range(len(IOU_THRESHOLDS)):
            if best_iou <= IOU_THRESHOLDS[level] + ROUNDING:
                break
            if difficult[best]:
                outcomes[detection, level] = IGNORED
            elif not taken[best, level]:
                outcomes[detection, level], taken[best, level] = HIT, True


@kernel
def _match_as_ultralytics(
    likeness: np.ndarray,
    classes: np.ndarray,
    truth_classes: np.ndarray,
    difficult: np.ndarray,
    taken: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """A detection takes the best object of its class that is still free. `likeness` is (objects, detections)."""
    for detection in range(len(classes)):
        best, best_score = -1, 0.0
        for target in range(len(truth_classes)):
            score = likeness[target, detection]
            if (
                score >= 0.5
                and score > best_score
                and truth_classes[target] == classes[detection]
                and not taken[target]
            ):
                best, best_score = target, score
        if best >= 0 and difficult[best]:
            outcomes[detection] = IGNORED
        elif best >= 0:
            outcomes[detection], taken[best] = HIT, True


@kernel
def _count_confusions(
    iou: np.ndarray,
    classes: np.ndarray,
    truth_classes: np.ndarray,
    difficult: np.ndarray,
    found: np.ndarray,
    confusion: np.ndarray,
) -> None:
    """A detection takes the best free object of any class."""
    for detection in range(len(iou)):
        best, best_iou = -1, 0.5 + ROUNDING
        for target in range(len(truth_classes)):
            if iou[detection, target] > best_iou and not found[target]:
                best, best_iou = target, iou[detection, target]
        if best < 0:
            confusion[-1, classes[detection]] += 1
        elif not difficult[best]:
            confusion[truth_classes[best], classes[detection]] += 1
            found[best] = True
