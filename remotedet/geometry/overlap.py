"""Exact areas of overlap, by Sutherland-Hodgman clipping."""

import numpy as np
from numpy.typing import ArrayLike

from remotedet.geometry.compiled import kernel
from remotedet.geometry.quadrilaterals import order_corners, signed_area, turns, upright_bounds

# Two outlines, written in turn. A cut adds at most half as many points again: 4, 6, 9, 13, 19, 28, 42, 63, 94.
SCRATCH_SHAPE = (2, 94, 2)
WHOLE_OUTLINE = (0, 1, 2, 3)


def polygon_iou(corners_a: ArrayLike, corners_b: ArrayLike) -> np.ndarray:
    """The (N, M) IoU of quadrilaterals, convex or not. A bow tie is untangled first; one with no area scores 0."""
    return _iou_matrix(order_corners(corners_a), order_corners(corners_b))


@kernel
def _iou_matrix(corners_a: np.ndarray, corners_b: np.ndarray) -> np.ndarray:
    iou = np.zeros((len(corners_a), len(corners_b)))
    bounds_a, bounds_b = upright_bounds(corners_a), upright_bounds(corners_b)
    scratch = np.empty(SCRATCH_SHAPE)
    for a in range(len(corners_a)):
        for b in range(len(corners_b)):
            if bounds_overlap(bounds_a, a, bounds_b, b) > 0:
                iou[a, b] = pair_iou(corners_a[a], corners_b[b], scratch)
    return iou


@kernel
def bounds_overlap(bounds_a: np.ndarray, a: int, bounds_b: np.ndarray, b: int) -> float:
    width = min(bounds_a[a, 2], bounds_b[b, 2]) - max(bounds_a[a, 0], bounds_b[b, 0])
    height = min(bounds_a[a, 3], bounds_b[b, 3]) - max(bounds_a[a, 1], bounds_b[b, 1])
    return max(width, 0.0) * max(height, 0.0)


@kernel
def pair_iou(first: np.ndarray, second: np.ndarray, scratch: np.ndarray) -> float:
    """Both must be simple and clockwise."""
    first_area, second_area = signed_area(first), signed_area(second)
    if not (0 < first_area < np.inf and 0 < second_area < np.inf):
        return 0.0
    shared = min(_intersection_area(first, second, scratch), min(first_area, second_area))
    return shared / (first_area + second_area - shared)


@kernel
def _intersection_area(subject: np.ndarray, window: np.ndarray, scratch: np.ndarray) -> float:
    # Clipping needs a convex window, so a concave one is cut in two at its inward corner. The subject may be concave.
    at_0, at_1, at_2, at_3 = turns(window)
    if at_0 < 0 or at_2 < 0:
        one, other = (0, 1, 2, 2), (0, 2, 3, 3)
    elif at_1 < 0 or at_3 < 0:
        one, other = (0, 1, 3, 3), (1, 2, 3, 3)
    else:
        return area_within(subject, window, scratch)
    return _clipped_area(subject, window, one, scratch) + _clipped_area(subject, window, other, scratch)


@kernel
def area_within(subject: np.ndarray, window: np.ndarray, scratch: np.ndarray) -> float:
    """The window must be convex."""
    return _clipped_area(subject, window, WHOLE_OUTLINE, scratch)


@kernel
def shared_area_within(subject: np.ndarray, other: np.ndarray, window: np.ndarray, scratch: np.ndarray) -> float:
    """The area common to all three, of which the last two must be convex."""
    count = _clip(_load(subject, scratch), subject, other, WHOLE_OUTLINE, scratch)
    return _area(_clip(count, subject, window, WHOLE_OUTLINE, scratch), scratch) if count else 0.0


@kernel
def _clipped_area(subject: np.ndarray, window: np.ndarray, path: tuple[int, ...], scratch: np.ndarray) -> float:
    return _area(_clip(_load(subject, scratch), subject, window, path, scratch), scratch)


@kernel
def _load(subject: np.ndarray, scratch: np.ndarray) -> int:
    # Working from the subject's first corner keeps small boxes exact in a large scene.
    for index in range(4):
        scratch[0, index, 0], scratch[0, index, 1] = (
            subject[index, 0] - subject[0, 0],
            subject[index, 1] - subject[0, 1],
        )
    return 4


@kernel
def _clip(count: int, subject: np.ndarray, window: np.ndarray, path: tuple[int, ...], scratch: np.ndarray) -> int:
    """Cuts the loaded points to the convex outline `window[path]`, where a repeated corner cuts nothing."""
    origin_x, origin_y = subject[0, 0], subject[0, 1]
    for side in range(4):
        source, target = side % 2, 1 - side % 2
        start, end = path[side], path[(side + 1) % 4]
        side_x, side_y = window[start, 0] - origin_x, window[start, 1] - origin_y
        side_dx, side_dy = window[end, 0] - window[start, 0], window[end, 1] - window[start, 1]
        last_x, last_y = scratch[source, count - 1, 0], scratch[source, count - 1, 1]
        last_depth = side_dx * (last_y - side_y) - side_dy * (last_x - side_x)
        written = 0
        for index in range(count):
            x, y = scratch[source, index, 0], scratch[source, index, 1]
            depth = side_dx * (y - side_y) - side_dy * (x - side_x)
            if (depth >= 0) != (last_depth >= 0):
                step = last_depth / (last_depth - depth)
                scratch[target, written, 0] = last_x + step * (x - last_x)
                scratch[target, written, 1] = last_y + step * (y - last_y)
                written += 1
            if depth >= 0:
                scratch[target, written, 0], scratch[target, written, 1] = x, y
                written += 1
            last_x, last_y, last_depth = x, y, depth
        count = written
        if count < 3:
            return 0
    return count


@kernel
def _area(count: int, scratch: np.ndarray) -> float:
    twice_area, last = 0.0, count - 1
    for index in range(count):
        twice_area += scratch[0, last, 0] * scratch[0, index, 1] - scratch[0, last, 1] * scratch[0, index, 0]
        last = index
    return max(twice_area / 2, 0.0)
