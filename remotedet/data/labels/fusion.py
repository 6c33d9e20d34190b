"""`gt=fusion`: one label set from the RGB and the thermal ones."""

import numpy as np

from remotedet.data.labels.collector import Labels
from remotedet.geometry import polygon_iou

MATCH_IOU = 0.3


def fuse_labels(rgb: Labels, tir: Labels) -> Labels:
    """Matches one to one, best overlap first. A match keeps the larger box and the thermal class."""
    if not len(rgb) or not len(tir):
        return tir if len(tir) else rgb
    iou = polygon_iou(tir.corners, rgb.corners)
    rows, columns = np.nonzero(iou >= MATCH_IOU)
    order = np.argsort(-iou[rows, columns], kind="stable")
    corners = tir.corners.copy()
    tir_area, rgb_area = _areas(tir.corners), _areas(rgb.corners)
    tir_free, rgb_free = np.ones(len(tir), bool), np.ones(len(rgb), bool)
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if tir_free[row] and rgb_free[column]:
            tir_free[row] = rgb_free[column] = False
            if rgb_area[column] > tir_area[row]:
                corners[row] = rgb.corners[column]
    return Labels(
        np.concatenate([corners, rgb.corners[rgb_free]]),
        np.concatenate([tir.classes, rgb.classes[rgb_free]]),
        np.concatenate([tir.difficult, rgb.difficult[rgb_free]]),
    )


def _areas(corners: np.ndarray) -> np.ndarray:
    first, second = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    return np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2
