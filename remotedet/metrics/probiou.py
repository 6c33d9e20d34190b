"""ProbIoU (Llerena et al., 2021): one less the Hellinger distance between the Gaussians of two boxes."""

import math

import numpy as np

from remotedet.geometry.compiled import kernel

FAR = 20.0  # a Bhattacharyya distance at which nothing overlaps


@kernel
def probiou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M), for (N, 5) and (M, 5) boxes. Ultralytics' version would take half the time of scoring."""
    scores, spreads, others = np.zeros((len(first), len(second))), _covariances(first), _covariances(second)
    for i in range(len(first)):
        for j in range(len(second)):
            xx, yy, xy = spreads[i, 0] + others[j, 0], spreads[i, 1] + others[j, 1], spreads[i, 2] + others[j, 2]
            dx, dy, determinant = first[i, 0] - second[j, 0], first[i, 1] - second[j, 1], xx * yy - xy * xy
            areas = first[i, 2] * first[i, 3] * second[j, 2] * second[j, 3] / 144
            separation = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / 4
            if areas > 0 and separation < FAR * determinant:
                distance = separation / determinant + math.log(determinant / (4 * areas)) / 2
                scores[i, j] = 1 - math.sqrt(max(-math.expm1(-distance), 0.0))
    return scores


@kernel
def _covariances(boxes: np.ndarray) -> np.ndarray:
    spreads = np.empty((len(boxes), 3))
    for i in range(len(boxes)):
        along, across = boxes[i, 2] ** 2 / 12, boxes[i, 3] ** 2 / 12
        cos, sin = math.cos(boxes[i, 4]), math.sin(boxes[i, 4])
        spreads[i, 0], spreads[i, 1] = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
        spreads[i, 2] = (along - across) * cos * sin
    return spreads
