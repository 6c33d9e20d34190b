"""What RGB and thermal pictures have in common: which way their edges run, whichever side is the brighter."""

from typing import NamedTuple

import cv2
import numpy as np

from remotedet.data.registration.homography import Size, size_of, warp

NOISE_FLOOR = 0.3  # grey levels a pixel; weaker slopes count for little
REACH = 0.15  # of the long side: the largest move that is scored
_SURROUNDINGS = 13, 13
_MARGIN = 0.012  # of the long side: how far the ringing around a band or a fill may reach


class Scene(NamedTuple):
    grey: np.ndarray  # float32
    mask: np.ndarray  # uint8: 255 on the scene, 0 on a white band or the fill of an earlier warp

    @classmethod
    def of(cls, grey: np.ndarray, longest: int) -> "Scene":
        """An 8-bit picture, shrunk if need be."""
        if (gain := longest / max(grey.shape)) < 1:
            width, height = (max(round(side * gain), 1) for side in size_of(grey))
            grey = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
        return cls(grey.astype(np.float32), _scene_mask(grey))

    @property
    def size(self) -> Size:
        return size_of(self.grey)

    def resized(self, size: Size) -> "Scene":
        method = cv2.INTER_AREA if size[0] < self.size[0] else cv2.INTER_LINEAR
        return Scene(cv2.resize(self.grey, size, interpolation=method), cv2.resize(self.mask, size))

    def warped(self, matrix: np.ndarray, size: Size) -> "Scene":
        return Scene(warp(self.grey, matrix, size), warp(self.mask, matrix, size, fill=0))


def _scene_mask(grey: np.ndarray) -> np.ndarray:
    """The edge of a band is the strongest in a picture, and would match that of any other. Unlike a burnt-out sky,
    a band or a fill leaves a convex scene."""
    varied = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    content = cv2.morphologyEx(cv2.inRange(grey, 2, 250) * varied, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))  # type: ignore[call-overload]
    mask = np.zeros_like(grey)
    if contours := cv2.findContours(content, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(mask, cv2.convexHull(np.concatenate(contours)), (255,))
    side = 2 * round(_MARGIN * max(grey.shape)) + 1
    return cv2.erode(mask, np.ones((side, side), np.uint8))


def edge_field(scene: Scene) -> np.ndarray:
    """(H, W, 2) float32: the cosine and sine of twice each edge's angle, weighted by how clear the edge is.

    Doubling makes a dark-to-light edge equal a light-to-dark one. Fields match where their dot product is large.
    """
    grey, inside = cv2.GaussianBlur(scene.grey, (0, 0), 0.7), cv2.erode(scene.mask, np.ones((3, 3), np.uint8)) == 255
    dx, dy = (cv2.Sobel(grey, cv2.CV_32F, x, 1 - x, scale=1 / 8) * inside for x in (1, 0))
    xx, yy, xy = (cv2.GaussianBlur(product, (5, 5), 1.0) for product in (dx * dx, dy * dy, dx * dy))
    energy = xx + yy
    usual = float(np.median(energy[::3, ::3][inside[::3, ::3]])) if inside[::3, ::3].any() else 0.0
    # Weighed against its surroundings too, a blurred edge peaks at its middle and not along both flanks.
    weight = 1 / (energy / 2 + cv2.blur(energy, _SURROUNDINGS) + (usual + NOISE_FLOOR**2))
    field = cv2.merge([(xx - yy) * weight, 2 * xy * weight])
    # Without its local mean, a street of upright edges no longer matches every other such street.
    field -= cv2.blur(field, _SURROUNDINGS)
    return cv2.copyTo(field, inside.view(np.uint8), np.zeros_like(field))


def spectrum(field: np.ndarray, size: Size) -> np.ndarray:
    """Of a field padded to `size`, with its two channels as one complex number."""
    padded = cv2.copyMakeBorder(field, 0, size[1] - field.shape[0], 0, size[0] - field.shape[1], cv2.BORDER_CONSTANT)
    return cv2.dft(padded).view(np.complex64)[..., 0]


def correlation(product: np.ndarray) -> np.ndarray:
    """From `spectrum(a) * spectrum(b).conj()`: at [y, x], how well `b` fits `a` once moved by (x, y). It wraps."""
    return cv2.idft(product[..., None].view(np.float32), flags=cv2.DFT_SCALE)[..., 0]


def shift_scores(first: np.ndarray, second: np.ndarray, furthest: float = REACH) -> np.ndarray:
    """How well two fields of one size fit for each move of the second. No move is at the middle of the square."""
    height, width = first.shape[:2]
    reach = max(round(furthest * max(height, width)), 2)
    padded = cv2.getOptimalDFTSize(width + 2 * reach), cv2.getOptimalDFTSize(height + 2 * reach)
    scores = correlation(spectrum(first, padded) * spectrum(second, padded).conj())
    return np.roll(scores, (reach, reach), (0, 1))[: 2 * reach + 1, : 2 * reach + 1]


def inner_summit(scores: np.ndarray) -> np.ndarray | None:
    """The (x, y) of the best of a square of scores. On its rim, the true peak may lie beyond."""
    row, column = divmod(int(scores.argmax()), len(scores))
    return None if {row, column} & {0, len(scores) - 1} else summit(scores, row, column)


def summit(scores: np.ndarray, row: int, column: int) -> np.ndarray:
    """The (x, y) of an inner peak, finer than a pixel."""
    lines = np.array([scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column]], np.float64)
    bends = np.maximum(2 * lines[:, 1] - lines[:, 0] - lines[:, 2], 1e-12)
    return (column, row) + (lines[:, 2] - lines[:, 0]) / (2 * bends)
