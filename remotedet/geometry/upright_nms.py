"""Greedy non-maximum suppression of a few thousand upright boxes.

Proposals are of all sizes and overlap heavily, so a grid would rule out few pairs. A sweep that vectorises is faster.
"""

import numpy as np

from remotedet.geometry.compiled import kernel


def upright_nms(bounds: np.ndarray, scores: np.ndarray, groups: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    """As `polygon_nms`, for finite (cx, cy, w, h) boxes in groups that are numbered from 0."""
    best_first = np.argsort(-scores, kind="stable")
    return best_first[_suppress(bounds[best_first].astype(np.float64), groups[best_first], float(threshold), limit)]


@kernel
def _suppress(bounds: np.ndarray, groups: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    group_count = groups.max() + 1 if len(groups) else 0
    rivals, sizes = np.empty((group_count, 5, limit)), np.zeros(group_count, np.int64)
    kept, count = np.empty(limit, np.int64), 0
    for box in range(len(bounds)):
        if count == limit:
            break
        x, y, w, h = bounds[box]
        left, top, right, bottom, area = x - w / 2, y - h / 2, x + w / 2, y + h / 2, w * h
        own, size, beaten = rivals[groups[box]], sizes[groups[box]], 0
        for rival in range(size):
            across = max(min(right, own[2, rival]) - max(left, own[0, rival]), 0.0)
            shared = across * max(min(bottom, own[3, rival]) - max(top, own[1, rival]), 0.0)
            beaten += shared > threshold * (area + own[4, rival] - shared)
        if not beaten:
            own[0, size], own[1, size], own[2, size], own[3, size], own[4, size] = left, top, right, bottom, area
            sizes[groups[box]] += 1
            kept[count] = box
            count += 1
    return kept[:count]
