"""Finds the boxes near a box in a time that does not grow with the scene."""

import math
from typing import NamedTuple

import numpy as np

from remotedet.geometry.compiled import kernel

CELLS_A_BOX = 6  # on average; the cells grow until the large boxes fit in this
FURTHEST = 1e9  # coordinates are clamped to this, so that none overflows


class Grid(NamedTuple):
    """Square cells, each with the boxes whose upright bounds touch it."""

    bounds: np.ndarray  # (N, 4)
    spans: np.ndarray  # (N, 4): first column and row, last column and row
    columns: int
    starts: np.ndarray  # where each cell begins in `members`
    members: np.ndarray


def build_grid(bounds: np.ndarray) -> Grid:
    return Grid(bounds, *_fill(*_spans(np.nan_to_num(bounds).clip(-FURTHEST, FURTHEST))))


def _spans(bounds: np.ndarray) -> tuple[np.ndarray, int, int]:
    if not len(bounds):
        return np.empty((0, 4), np.int64), 1, 1
    origin = bounds[:, 2:].min(0)
    extent = (bounds[:, :2].max(0) - origin).clip(min=0)
    side = max(math.sqrt(extent.prod() / len(bounds)), extent.max() / len(bounds), 1.0)
    sizes = np.minimum(bounds[:, 2:] - bounds[:, :2], extent)
    area, half_perimeter = sizes[:, 0] @ sizes[:, 1] / len(bounds), sizes.sum() / len(bounds)
    while area / side**2 + half_perimeter / side + 1 > CELLS_A_BOX:
        side *= 1.5
    last = (extent / side).astype(np.int64)
    spans = ((bounds.reshape(-1, 2, 2) - origin) / side).clip(0, last).astype(np.int64).reshape(-1, 4)
    return spans, int(last[0]) + 1, int(last[1]) + 1


@kernel
def _fill(spans: np.ndarray, columns: int, rows: int) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    starts = np.zeros(columns * rows + 1, np.int64)
    for box in range(len(spans)):
        for row in range(spans[box, 1], spans[box, 3] + 1):
            for column in range(spans[box, 0], spans[box, 2] + 1):
                starts[row * columns + column] += 1
    for cell in range(columns * rows):
        starts[cell + 1] += starts[cell]
    # Each cell fills from its end, which leaves `starts` at its beginning.
    members = np.empty(starts[-1], np.int64)
    for box in range(len(spans)):
        for row in range(spans[box, 1], spans[box, 3] + 1):
            for column in range(spans[box, 0], spans[box, 2] + 1):
                starts[row * columns + column] -= 1
                members[starts[row * columns + column]] = box
    return spans, columns, starts, members


@kernel
def neighbours(grid: Grid, box: int, eligible: np.ndarray, found: np.ndarray) -> int:
    """Writes the other eligible boxes whose bounds overlap this one's to `found`, and returns their number."""
    bounds, spans, columns, starts, members = grid
    left, top, right, bottom = bounds[box, 0], bounds[box, 1], bounds[box, 2], bounds[box, 3]
    count = 0
    for row in range(spans[box, 1], spans[box, 3] + 1):
        for column in range(spans[box, 0], spans[box, 2] + 1):
            for place in range(starts[row * columns + column], starts[row * columns + column + 1]):
                other = members[place]
                if not eligible[other]:
                    continue
                # One branch on all the cheap tests, since each alone is too even to predict.
                across = (bounds[other, 0] < right) & (bounds[other, 2] > left)
                down = (bounds[other, 1] < bottom) & (bounds[other, 3] > top)
                # Two boxes may share many cells. They meet in the first.
                first = (max(spans[box, 0], spans[other, 0]) == column) & (max(spans[box, 1], spans[other, 1]) == row)
                if across & down & first & (other != box):
                    found[count] = other
                    count += 1
    return count
