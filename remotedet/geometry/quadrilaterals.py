"""The order, area and bounds of four corners."""

import numpy as np
from numpy.typing import ArrayLike

from remotedet.geometry.compiled import as_corners, kernel


def order_corners(corners: ArrayLike) -> np.ndarray:
    """Simple clockwise quadrilaterals with the same first corner. Only a bow tie changes its shape."""
    return _order_corners(as_corners(corners))


@kernel
def _order_corners(corners: np.ndarray) -> np.ndarray:
    ordered = np.empty((len(corners), 4, 2))
    for row in range(len(corners)):
        points = corners[row]
        at_0, at_1, at_2, at_3 = turns(points)
        # A bow tie turns one way at two neighbouring corners and the other way at the other two.
        if at_0 * at_1 < 0 and at_2 * at_3 < 0 and at_1 * at_2 > 0:  # sides 0-1 and 2-3 cross
            order = (0, 2, 1, 3)
        elif at_1 * at_2 < 0 and at_3 * at_0 < 0 and at_0 * at_1 > 0:  # sides 1-2 and 3-0 cross
            order = (0, 1, 3, 2)
        else:
            order = (0, 1, 2, 3)
        result = ordered[row]
        for corner in range(4):
            result[corner, 0], result[corner, 1] = points[order[corner], 0], points[order[corner], 1]
        if signed_area(result) < 0:
            for axis in range(2):
                result[1, axis], result[3, axis] = result[3, axis], result[1, axis]
    return ordered


@kernel
def turns(points: np.ndarray) -> tuple[float, float, float, float]:
    """For each corner, a number that is positive where the outline turns clockwise."""
    x01, y01 = points[1, 0] - points[0, 0], points[1, 1] - points[0, 1]
    x12, y12 = points[2, 0] - points[1, 0], points[2, 1] - points[1, 1]
    x23, y23 = points[3, 0] - points[2, 0], points[3, 1] - points[2, 1]
    x30, y30 = points[0, 0] - points[3, 0], points[0, 1] - points[3, 1]
    return x30 * y01 - y30 * x01, x01 * y12 - y01 * x12, x12 * y23 - y12 * x23, x23 * y30 - y23 * x30


@kernel
def signed_area(points: np.ndarray) -> float:
    """Positive for clockwise corners."""
    return 0.5 * (
        (points[2, 0] - points[0, 0]) * (points[3, 1] - points[1, 1])
        - (points[2, 1] - points[0, 1]) * (points[3, 0] - points[1, 0])
    )


@kernel
def upright_bounds(corners: np.ndarray) -> np.ndarray:
    """Rows of (x0, y0, x1, y1)."""
    bounds = np.empty((len(corners), 4))
    for row in range(len(corners)):
        for axis in range(2):
            a, b, c, d = corners[row, 0, axis], corners[row, 1, axis], corners[row, 2, axis], corners[row, 3, axis]
            bounds[row, axis] = min(min(a, b), min(c, d))
            bounds[row, axis + 2] = max(max(a, b), max(c, d))
    return bounds
