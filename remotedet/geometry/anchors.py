"""Matches upright boxes to grids of anchors, visiting only the anchors that each box touches."""

import math

import numpy as np

from remotedet.geometry.compiled import kernel

BACKGROUND, IGNORED = -1, -2
TIE = 1e-6  # of IoU
NEARNESS = 1e-10  # of IoU for each pixel between the centres: it only orders ties


@kernel
def match_anchors(bounds: np.ndarray, levels: np.ndarray, shapes: np.ndarray, low: float, high: float) -> np.ndarray:
    """For each anchor, by level, row, column and shape: the index of its box, BACKGROUND or IGNORED.

    `bounds` are (cx, cy, w, h), `levels` are (height, width, stride), and `shapes` are (w, h) in strides. An anchor is
    background below an IoU of `low`, and belongs to its best box from `high`. A box also takes its own best anchor,
    and all that tie with it if they reach `low`.
    """
    total = (levels[:, 0] * levels[:, 1]).sum() * len(shapes)
    owners, best, claims = np.full(total, BACKGROUND), np.zeros(total), np.zeros(total)
    touched, ious = np.empty(total, np.int64), np.empty(total)
    for box in range(len(bounds)):
        count = _overlaps(bounds[box], levels, shapes, touched, ious)
        top = ious[:count].max() if count else 0.0
        for place in range(count):
            anchor, iou = touched[place], ious[place]
            if iou == top or (iou >= low and iou > top - TIE):
                if iou > claims[anchor]:
                    owners[anchor], claims[anchor] = box, iou
            elif iou >= low and iou > best[anchor] and not claims[anchor]:
                owners[anchor], best[anchor] = box if iou >= high else IGNORED, iou
    return owners


@kernel
def _overlaps(box: np.ndarray, levels: np.ndarray, shapes: np.ndarray, touched: np.ndarray, ious: np.ndarray) -> int:
    """Writes the anchors that the box overlaps and their IoU, and returns their number."""
    count = start = 0
    for level in range(len(levels)):
        height, width, stride = levels[level, 0], levels[level, 1], levels[level, 2]
        x, y, w, h = box[0] / stride - 0.5, box[1] / stride - 0.5, box[2] / stride, box[3] / stride
        for shape in range(len(shapes)):
            own_w, own_h = shapes[shape, 0], shapes[shape, 1]
            reach_x, reach_y = (w + own_w) / 2, (h + own_h) / 2
            for row in range(max(math.floor(y - reach_y) + 1, 0), min(math.ceil(y + reach_y), height)):
                down = min(reach_y - abs(row - y), min(h, own_h))
                for column in range(max(math.floor(x - reach_x) + 1, 0), min(math.ceil(x + reach_x), width)):
                    shared = down * min(reach_x - abs(column - x), min(w, own_w))
                    distance = (abs(column - x) + abs(row - y)) * stride
                    touched[count] = start + (row * width + column) * len(shapes) + shape
                    ious[count] = shared / (w * h + own_w * own_h - shared) - NEARNESS * distance
                    count += 1
        start += height * width * len(shapes)
    return count
