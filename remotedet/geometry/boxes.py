"""Conversions between boxes and corners."""

import math

import numpy as np
from numpy.typing import ArrayLike

from remotedet.geometry.compiled import as_boxes, as_corners, kernel

QUARTER_TURN = math.pi / 2
# The float32 nearest to -pi/2 lies below it, so the range starts at the next one.
LOWEST_ANGLE = float(np.nextafter(np.float32(-QUARTER_TURN), np.float32(0)))
# Angles this near to +pi/2 could round up to it in float32, in radians or in degrees, so they wrap too.
WRAP_MARGIN = 1e-6
SQUARE_TOLERANCE = 1e-4  # relative; covers corners that were stored in float32 or as rounded text
AREA_TOLERANCE = 1e-9


def boxes_to_corners(boxes: ArrayLike) -> np.ndarray:
    """The first two corners span the side `w`."""
    return _boxes_to_corners(as_boxes(boxes))


def corners_to_boxes(corners: ArrayLike) -> np.ndarray:
    """The smallest rectangle around each set of four points, in whatever order they come.

    A square has no long side, so it takes the angle of its first one. Points on a line give h = 0.
    """
    return canonical_boxes(_fit_rectangles(as_corners(corners)))


def canonical_boxes(boxes: ArrayLike) -> np.ndarray:
    """The same rectangles with w >= h and an angle that is in range, even after a cast to float32."""
    return _canonical_boxes(as_boxes(boxes))


@kernel
def _boxes_to_corners(boxes: np.ndarray) -> np.ndarray:
    corners = np.empty((len(boxes), 4, 2))
    for row in range(len(boxes)):
        cos, sin = math.cos(boxes[row, 4]), math.sin(boxes[row, 4])
        for corner in range(4):
            along = boxes[row, 2] * (0.5 if 1 <= corner <= 2 else -0.5)
            across = boxes[row, 3] * (0.5 if corner >= 2 else -0.5)
            corners[row, corner, 0] = boxes[row, 0] + along * cos - across * sin
            corners[row, corner, 1] = boxes[row, 1] + along * sin + across * cos
    return corners


@kernel
def _canonical_boxes(boxes: np.ndarray) -> np.ndarray:
    result = np.empty((len(boxes), 5))
    for row in range(len(boxes)):
        width, height, angle = boxes[row, 2], boxes[row, 3], boxes[row, 4]
        if width < height:
            width, height, angle = height, width, angle + QUARTER_TURN
        angle -= math.pi * np.floor((angle + QUARTER_TURN + WRAP_MARGIN) / math.pi)
        if angle < LOWEST_ANGLE:
            angle = LOWEST_ANGLE
        result[row, 0], result[row, 1] = boxes[row, 0], boxes[row, 1]
        result[row, 2], result[row, 3], result[row, 4] = width, height, angle
    return result


@kernel
def _fit_rectangles(corners: np.ndarray) -> np.ndarray:
    boxes = np.empty((len(corners), 5))
    for row in range(len(corners)):
        points = corners[row]
        cos, sin = _tightest_direction(points)
        along, width = _extent(points, cos, sin)
        across, height = _extent(points, -sin, cos)
        angle = math.atan2(sin, cos)
        if abs(width - height) <= SQUARE_TOLERANCE * width:
            width = height = max(width, height)
            dx, dy = points[1, 0] - points[0, 0], points[1, 1] - points[0, 1]
            if abs(dy * cos - dx * sin) > abs(dx * cos + dy * sin):
                angle += QUARTER_TURN
        boxes[row, 0] = points[0, 0] + along * cos - across * sin
        boxes[row, 1] = points[0, 1] + along * sin + across * cos
        boxes[row, 2], boxes[row, 3], boxes[row, 4] = width, height, angle
    return boxes


@kernel
def _tightest_direction(points: np.ndarray) -> tuple[float, float]:
    # The smallest rectangle lies along an edge of the hull, and the six pairs of points include them all.
    best_area, best_cos, best_sin = math.inf, 1.0, 0.0
    for first in range(3):
        for second in range(first + 1, 4):
            dx, dy = points[second, 0] - points[first, 0], points[second, 1] - points[first, 1]
            length = math.sqrt(dx * dx + dy * dy)
            if not length > 0:
                continue
            cos, sin = dx / length, dy / length
            if cos * sin < 0 or cos == 0:  # turn into the first quadrant, where each rectangle has one direction
                cos, sin = sin, cos
            cos, sin = abs(cos), abs(sin)
            area = _extent(points, cos, sin)[1] * _extent(points, -sin, cos)[1]
            # A rhombus fits equally well two ways, and the order of its corners must not choose.
            tied = abs(area - best_area) <= AREA_TOLERANCE * area
            if (sin < best_sin) if tied else (area < best_area):
                best_area, best_cos, best_sin = area, cos, sin
    return best_cos, best_sin


@kernel
def _extent(points: np.ndarray, cos: float, sin: float) -> tuple[float, float]:
    """The middle, measured from the first point, and the length of the points' shadow on a direction."""
    low = high = 0.0
    for index in range(1, 4):
        distance = (points[index, 0] - points[0, 0]) * cos + (points[index, 1] - points[0, 1]) * sin
        low, high = min(low, distance), max(high, distance)
    return (low + high) / 2, high - low
