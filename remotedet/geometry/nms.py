"""Greedy non-maximum suppression on exact IoU."""

import numpy as np
from numpy.typing import ArrayLike

from remotedet.geometry.boxes import boxes_to_corners
from remotedet.geometry.compiled import as_boxes, kernel
from remotedet.geometry.grid import Grid, build_grid, neighbours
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
    grid = build_grid(upright_bounds(corners))
    best_first = np.argsort(-scores[finite], kind="stable")
    limit = max(min(int(max_detections), len(finite)), 0)
    return finite[_suppress(corners, grid, classes[finite], best_first, float(iou_threshold), limit)]


@kernel
def _suppress(
    corners: np.ndarray, grid: Grid, classes: np.ndarray, best_first: np.ndarray, threshold: float, limit: int
) -> np.ndarray:
    total, bounds = len(corners), grid.bounds
    areas, undecided = np.empty(total), np.empty(total, np.bool_)
    for box in range(total):
        areas[box], undecided[box] = signed_area(corners[box]), True
    scratch, found = np.empty(SCRATCH_SHAPE), np.empty(total, np.int64)
    kept, count = np.empty(limit, np.int64), 0
    for box in best_first:
        if count == limit:
            break
        if not undecided[box]:
            continue
        undecided[box], kept[count] = False, box
        count += 1
        for other in found[: neighbours(grid, box, undecided, found)]:
            if classes[other] != classes[box]:
                continue
            most_shared = min(bounds_overlap(bounds, box, bounds, other), min(areas[box], areas[other]))
            could_exceed = most_shared > threshold * (areas[box] + areas[other] - most_shared)
            if could_exceed and pair_iou(corners[box], corners[other], scratch) > threshold:
                undecided[other] = False
    return kept[:count]
