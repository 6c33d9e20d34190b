"""First guesses at a rig: every shift at once, for each of many zooms and turns, on thumbnails."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from remotedet.data.registration.homography import Size, outline, project, shift, stretch
from remotedet.data.registration.structure import Scene, correlation, edge_field, spectrum

THUMBNAIL = 100  # side of a square as large as the narrower view's thumbnail
ZOOM_STEP = 1.06  # half a step moves a thumbnail's edge by under two pixels, as does half a step of TURNS
TURNS = (0.0, -3.5, 3.5, -7.0, 7.0)  # degrees
OVERHANG = 0.35  # most of the narrower view that may lie past each edge of the other
GUESSES = 4


class Stage(NamedTuple):
    zooms: tuple[float, float]  # how many times wider one view is than the other: from, and up to
    turns: Sequence[float]
    detail: float = 1  # enlarges the thumbnails, for scenes of small things, and makes the steps finer to suit
    stretched: bool = False  # one picture was squeezed into other proportions


# Most rigs are found in the first, which is the quickest.
STAGES = (
    Stage((1, 1.7), TURNS[:3]),
    Stage((1, 1.7), TURNS, detail=1.7),
    Stage((1, 1.7), TURNS[3:]),
    Stage((1, 1.7), TURNS[:3], stretched=True),
    Stage((1.7, 3), TURNS[:3]),
    Stage((3, 6), TURNS[:3]),
)
Pairs = Sequence[tuple[Scene, Scene]]  # RGB and thermal
_Guess = tuple[float, np.ndarray]


def guess_matrices(pairs: Pairs, stage: Stage) -> list[np.ndarray]:
    """The likeliest few from thermal to RGB coordinates that are not alike, best first."""
    rgb, tir = zip(*pairs, strict=True)
    if stage.stretched and math.isclose(rgb[0].size[0] / rgb[0].size[1], tir[0].size[0] / tir[0].size[1], rel_tol=0.03):
        return []
    guesses = list(_place(tir, rgb, stage))
    guesses += [(score, np.linalg.inv(matrix)) for score, matrix in _place(rgb, tir, stage)]
    kept: list[np.ndarray] = []
    corners = outline(tir[0].size)
    for _, matrix in sorted(guesses, key=lambda guess: -guess[0]):
        landed = project(matrix, corners)
        near = 0.05 * np.ptp(landed, axis=0).max()
        if len(kept) < GUESSES and all(np.abs(project(other, corners) - landed).mean() > near for other in kept):
            kept.append(matrix)
    return kept


def _place(narrow: Sequence[Scene], wide: Sequence[Scene], stage: Stage) -> Iterator[_Guess]:
    """For each zoom and turn, the best place of the narrow views in the wide ones, by all pairs together."""
    side, zoom_step = THUMBNAIL * stage.detail, ZOOM_STEP ** (1 / stage.detail)
    size = _with_area((wide if stage.stretched else narrow)[0].size, side)
    turns = [_turn(size, degrees / stage.detail) for degrees in stage.turns]
    thumbnails = [scene.resized(size) for scene in narrow]
    pieces = [[edge_field(scene.warped(turn, size)) for scene in thumbnails] for turn in turns]
    margin = np.round(np.multiply(size, OVERHANG)).astype(int)
    largest = _with_area(wide[0].size, 2 * side * stage.zooms[1])
    sources = [scene.resized(min(largest, scene.size)) for scene in wide]
    for step in range(*(math.ceil(math.log(zoom, zoom_step)) for zoom in stage.zooms)):
        ground = _with_area(wide[0].size, side * zoom_step**step)
        columns, rows = np.subtract(ground, size) + 2 * margin + 1
        if min(columns, rows) < 1:
            continue
        padded = cv2.getOptimalDFTSize(ground[0] + margin[0]), cv2.getOptimalDFTSize(ground[1] + margin[1])
        fields = [edge_field(scene.resized(ground)) for scene in sources]
        spectra = [spectrum(field, padded) for field in fields]
        # What chance alone would score grows with the edges that overlap.
        chance = _joint((spectrum(_strength(field), padded) for field in fields), map(_strength, pieces[0]), padded)
        chance = np.sqrt(np.maximum(chance, 0.05 * chance.max() + 1e-6))
        for turn, piece in zip(turns, pieces, strict=True):
            scores = np.roll(_joint(spectra, piece, padded) / chance, margin[::-1], (0, 1))[:rows, :columns]
            row, column = divmod(int(scores.argmax()), columns)
            placed = shift(*(column, row) - margin) @ turn @ stretch(narrow[0].size, size)
            yield scores[row, column], stretch(ground, wide[0].size) @ placed


def _joint(spectra: Iterable[np.ndarray], pieces: Iterable[np.ndarray], size: Size) -> np.ndarray:
    products = [whole * spectrum(piece, size).conj() for whole, piece in zip(spectra, pieces, strict=True)]
    return correlation(np.add.reduce(products))


def _strength(field: np.ndarray) -> np.ndarray:
    return cv2.transform(field * field, np.array([[1, 1], [0, 0]], np.float32))


def _with_area(size: Size, side: float) -> Size:
    gain = side / math.sqrt(size[0] * size[1])
    return max(round(size[0] * gain), 1), max(round(size[1] * gain), 1)


def _turn(size: Size, degrees: float) -> np.ndarray:
    return np.vstack([cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1), (0, 0, 1)])
