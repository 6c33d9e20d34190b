"""Estimates a rig from pictures: guesses on thumbnails, then patches matched at ever finer scales."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from remotedet.data.registration.fit import MODELS, Matches, fit_robustly
from remotedet.data.registration.homography import Size, keeps_whole, outline, project, shift, stretch, zoom_of
from remotedet.data.registration.search import STAGES, Pairs, guess_matrices
from remotedet.data.registration.structure import edge_field, shift_scores, summit

LONGEST_SIDE = 2048  # at which a picture is kept; a view a third as wide still has a thermal camera's detail
ROUGH_SIDE, JUDGED_SIDE, FINE_SIDE = 200, 330, 550  # of a square as large as the common view is drawn
PATCH, REACH = 32, 7  # pixels of that drawing
FEWEST_MATCHES = 12
# With lens distortion or parallax, no homography suits a whole frame. A tight fit shows most clearly that the pictures
# match, but follows the middle and loses the edges, so the last fits are loose.
TIGHT, LOOSE = 1, 5
CLEAR_MATCH = 7.5  # standard deviations by which a rig must beat the same one shifted
SOME_MATCH = 4.0  # what a pair needs to have a say, once the rig is known roughly


@dataclass(frozen=True)
class Estimate:
    matrix: np.ndarray  # from thermal to RGB coordinates
    model: str
    used: list[bool]  # for each pair


def estimate_rig(pairs: Pairs, sizes: tuple[Size, Size]) -> Estimate | None:
    """`sizes` are those of the RGB and thermal files, which the scenes may be smaller than."""
    for stage in STAGES:
        models = tuple(MODELS)[stage.stretched :]
        roughs = [_refine(pairs, guess, ROUGH_SIDE, models[:1], TIGHT) for guess in guess_matrices(pairs, stage)]
        judged = [(rough[0], _shift_scores(pairs, rough[0])) for rough in roughs if rough]
        if judged and (found := _confirm(pairs, *max(judged, key=lambda each: _clarity(each[1])), models)):
            matrix = stretch(pairs[0][0].size, sizes[0]) @ found.matrix @ stretch(sizes[1], pairs[0][1].size)
            return replace(found, matrix=matrix)
    return None


def _confirm(pairs: Pairs, matrix: np.ndarray, scores: list[np.ndarray], models: tuple[str, ...]) -> Estimate | None:
    used = [_clarity([each]) > SOME_MATCH for each in scores]
    if not (pairs := list(itertools.compress(pairs, used))):
        return None
    fitted = _refine(pairs, matrix, JUDGED_SIDE, models, TIGHT)
    if not fitted or _clarity(_shift_scores(pairs, fitted[0])) <= CLEAR_MATCH:
        return None
    for _ in range(3):
        fitted = _refine(pairs, fitted[0], FINE_SIDE, models, LOOSE) or fitted
    return Estimate(*fitted, used)


class _Drawing:
    """The edges of both cameras, brought onto one canvas by a rig that may still be a little off."""

    def __init__(self, pairs: Pairs, matrix: np.ndarray, side: int) -> None:
        rgb, tir = pairs[0]
        landed = project(matrix, outline(tir.size))
        origin = landed.min(0).clip(0)
        extent = (np.minimum(landed.max(0), rgb.size) - origin).clip(1)
        # Past the coarser camera's own detail there is nothing to match.
        gain = min(side / math.sqrt(extent.prod()), 1.2 * min(1, 1 / zoom_of(matrix, tir.size)))
        size = max(round(extent[0] * gain), PATCH), max(round(extent[1] * gain), PATCH)
        self.from_rgb = np.diag([gain, gain, 1]) @ shift(*-origin)
        self.from_tir = self.from_rgb @ matrix
        self.fields = [
            (edge_field(rgb.warped(self.from_rgb, size)), edge_field(tir.warped(self.from_tir, size)))
            for rgb, tir in pairs
        ]


def _shift_scores(pairs: Pairs, matrix: np.ndarray) -> list[np.ndarray]:
    return [shift_scores(*fields) for fields in _Drawing(pairs, matrix, JUDGED_SIDE).fields]


def _clarity(scores: Sequence[np.ndarray]) -> float:
    """How far no shift stands above the others, with a little slack for parallax."""
    total = np.add.reduce(scores)
    middle = len(total) // 2
    return float(total[middle - 2 : middle + 3, middle - 2 : middle + 3].max() / (total.std() + 1e-9))


def _refine(
    pairs: Pairs, matrix: np.ndarray, side: int, models: tuple[str, ...], leeway: float
) -> tuple[np.ndarray, str] | None:
    drawing = _Drawing(pairs, matrix, side)
    found = [match for fields in drawing.fields for match in _match_patches(*fields)]
    if len(found) < FEWEST_MATCHES:
        return None
    places, moves, bends, peaks = map(np.array, zip(*found, strict=True))
    sharpness, axes = np.linalg.eigh(bends)
    shares = (sharpness / sharpness[:, 1:].clip(1e-9)).clip(0.02, 1)
    shapes = np.sqrt(shares)[..., None] * axes.transpose(0, 2, 1)
    matches = Matches(project(np.linalg.inv(drawing.from_tir), places), places + moves, shapes, peaks)
    fitted = fit_robustly(matches, drawing.from_tir, models, leeway)
    if not fitted or not keeps_whole(fitted[0], pairs[0][1].size):
        return None
    return np.linalg.inv(drawing.from_rgb) @ fitted[0], fitted[1]


def _match_patches(rgb: np.ndarray, tir: np.ndarray) -> list[tuple]:
    """For each thermal patch with a peak in reach: its centre, its move, the peak's curvature and its height."""
    padded, found = cv2.copyMakeBorder(rgb, *[REACH] * 4, cv2.BORDER_CONSTANT), []
    starts = (np.linspace(0, length - PATCH, 2 * length // PATCH - 1).astype(int) for length in tir.shape[:2])
    for top, left in itertools.product(*starts):
        patch = tir[top : top + PATCH, left : left + PATCH]
        if min(np.count_nonzero(patch), np.count_nonzero(rgb[top : top + PATCH, left : left + PATCH])) < patch.size / 2:
            continue
        around = padded[top : top + PATCH + 2 * REACH, left : left + PATCH + 2 * REACH]
        scores = cv2.matchTemplate(around, patch, cv2.TM_CCORR_NORMED)
        _, peak, _, (column, row) = cv2.minMaxLoc(scores)
        if peak <= 0 or {row, column} & {0, 2 * REACH}:
            continue
        near = scores[row - 1 : row + 2, column - 1 : column + 2].tolist()
        xx, yy = 2 * peak - near[1][0] - near[1][2], 2 * peak - near[0][1] - near[2][1]
        xy = (near[0][2] + near[2][0] - near[0][0] - near[2][2]) / 4
        centre = left + PATCH / 2, top + PATCH / 2
        found.append((centre, summit(scores, row, column) - REACH, ((xx, xy), (xy, yy)), peak))
    return found
