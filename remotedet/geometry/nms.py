"""Greedy non-maximum suppression on exact IoU."""

import numpy as np
from numpy.typing import ArrayLike

from remotedet.geometry.boxes import boxes_to_corners
from remotedet.geometry.compiled import as_boxes, kernel
from remotedet.geometry.overlap import SCRATCH_SHAPE, bounds_overlap, pair_iou
from remotedet.geometry.quadrilaterals import signed_area, upright_bounds


def polygon_nms(
    boxes: ArrayLike, scores: ArrayLike, classes: ArrayLike, iou_threshold: float, max_detections: int
) -> np.ndarray:
    """Indices of the boxes kept, best first, with ties in input order.

    A box goes when its IoU with a better kept box of its class is above the threshold, or when it is not finite.
    """
    boxes, scores, classes = as_boxes(boxes), np.asarray(scores, np.float64), np.asarray(classes, np.int64)
    if not scores.shape == classes.shape == (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores and classes, not {scores.shape} and {classes.shape}")
    finite = np.flatnonzero(np.isfinite(boxes).all(axis=1) & np.isfinite(scores))
    corners = boxes_to_corners(boxes[finite])
    bounds = upright_bounds(corners)

    # Laid out from left to right, the boxes that one box can touch lie in a single short run.
    layout = np.argsort(bounds[:, 0])
    corners, bounds, indices = corners[layout], bounds[layout], finite[layout]
    furthest_right = np.maximum.accumulate(bounds[:, 2])
    run_starts = np.searchsorted(furthest_right, bounds[:, 0])

    places = np.empty_like(layout)
    places[layout] = np.arange(len(layout))
    best_first = places[np.argsort(-scores[finite], kind="stable")]
    limit = max(min(int(max_detections), len(indices)), 0)
    return indices[_suppress(corners, bounds, classes[indices], run_starts, best_first, float(iou_threshold), limit)]


@kernel
def _suppress(
    corners: np.ndarray,
    bounds: np.ndarray,
    classes: np.ndarray,
    run_starts: np.ndarray,
    best_first: np.ndarray,
    threshold: float,
    limit: int,
) -> np.ndarray:
    total = len(corners)
    areas, undecided = np.empty(total), np.empty(total, np.bool_)
    for box in range(total):
        areas[box], undecided[box] = signed_area(corners[box]), True
    scratch = np.empty(SCRATCH_SHAPE)
    kept, count = np.empty(limit, np.int64), 0
    for box in best_first:
        if count == limit:
            break
        if not undecided[box]:
            continue
        undecided[box], kept[count] = False, box
        count += 1
        for other in range(run_starts[box], total):
            if bounds[other, 0] >= bounds[box, 2]:
                break
            # One branch on all the cheap tests, since each alone is too even to predict.
            near = (bounds[other, 1] < bounds[box, 3]) & (bounds[other, 3] > bounds[box, 1])
            if not (near & undecided[other] & (classes[other] == classes[box])):
                continue
            most_shared = min(bounds_overlap(bounds, box, bounds, other), min(areas[box], areas[other]))
            could_exceed = most_shared > threshold * (areas[box] + areas[other] - most_shared)
            if could_exceed and pair_iou(corners[box], corners[other], scratch) > threshold:
                undecided[other] = False
    return kept[:count]
