"""Homographies on points and pictures. Coordinates are those of labels: the first pixel spans 0 to 1."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

Size = tuple[int, int]  # width and height


def shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def stretch(size: Size, onto: Size) -> np.ndarray:
    return np.diag([onto[0] / size[0], onto[1] / size[1], 1])


def to_opencv(matrix: np.ndarray) -> np.ndarray:
    """OpenCV puts a pixel's centre, not its corner, on whole numbers."""
    return shift(-0.5, -0.5) @ matrix @ shift(0.5, 0.5)


def from_opencv(matrix: np.ndarray) -> np.ndarray:
    return shift(0.5, 0.5) @ matrix @ shift(-0.5, -0.5)


def size_of(picture: np.ndarray) -> Size:
    return picture.shape[1], picture.shape[0]


def outline(size: Size, inset: int = 0) -> np.ndarray:
    right, bottom = size[0] - inset, size[1] - inset
    return np.array([[inset, inset], [right, inset], [right, bottom], [inset, bottom]], np.float64)


def project(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    mapped = np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def keeps_whole(matrix: np.ndarray, size: Size) -> bool:
    """Whether a frame stays one piece of some area, with no part of it sent past the horizon."""
    depths = outline(size) @ matrix[2, :2] + matrix[2, 2]
    return bool(np.isfinite(matrix).all() and (depths * depths[0] > 0).all() and np.linalg.matrix_rank(matrix) == 3)


def zoom_of(matrix: np.ndarray, size: Size) -> float:
    """How many times longer a frame's sides become, on average."""
    area = cv2.contourArea(project(matrix, outline(size)).astype(np.float32))
    return float(np.sqrt(area / (size[0] * size[1])))


def warp(picture: np.ndarray, matrix: np.ndarray, size: Size, fill: int | None = None) -> np.ndarray:
    """Past the picture's edge lies `fill`, or else the nearest pixel."""
    if (zoom := zoom_of(matrix, size_of(picture))) < 0.5:  # linear sampling would skip pixels
        smaller = max(round(picture.shape[1] * zoom), 1), max(round(picture.shape[0] * zoom), 1)
        matrix = matrix @ stretch(smaller, size_of(picture))
        picture = cv2.resize(picture, smaller, interpolation=cv2.INTER_AREA)
    mode = cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT
    return cv2.warpPerspective(picture, to_opencv(matrix), size, borderMode=mode, borderValue=(fill or 0,) * 4)
