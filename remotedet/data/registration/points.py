"""A rig from matching points that the user picked."""

import contextlib
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from remotedet.data.labels.collector import BadObject, number, text_lines
from remotedet.data.registration.fit import MODELS, Matches, fit
from remotedet.data.registration.homography import Size, keeps_whole, zoom_of
from remotedet.errors import UserError
from remotedet.log import LOGGER

COLUMNS = ("rgb_x", "rgb_y", "tir_x", "tir_y")
FEWEST_POINTS, MOST_POINTS = 4, 1000
CLICK_ERROR = 0.7  # pixels of the coarser camera
RICHER_GAIN = 1.5  # how many times smaller the errors of a richer model must be
WORST_ERROR = 0.01  # of the thermal frame's long side
_CELL = re.compile(r'[^\s,;"]+')
_COMMENT = re.compile(r"#(\s.*)?$")  # and not a spreadsheet's #N/A


def fit_points(path: Path, sizes: Mapping[str, Size]) -> tuple[np.ndarray, str, float]:
    """The matrix from thermal to RGB coordinates, its model, and the points' typical error in RGB pixels."""
    lines, points = _read_points(path, sizes)
    if not (found := _simplest_fit(points, sizes["tir"])):
        raise UserError(f"{path}: the points lie on one line or contradict each other. Spread them over the frame.")
    matrix, model = found
    errors = _matches(points).errors(matrix)
    if errors.max() > WORST_ERROR * max(sizes["tir"]) * zoom_of(matrix, sizes["tir"]):
        # A wrong point drags the fit, so it is the one without which the others agree.
        rests = [np.delete(points, row, 0) for row in range(len(points))]
        culprit = np.argmin([_spread(rest, "affine") for rest in rests])
        raise UserError(
            f"{path}: the points disagree by up to {errors.max():.0f} RGB pixels. Check line {lines[culprit]} first."
        )
    if 2 * len(points) == MODELS[model].shape[1]:
        LOGGER.warning(f"{path}: a homography fits any four points, even a wrong one. Add more, so that it would show.")
    return matrix, model, float(np.sqrt(np.mean(errors**2)))


def _matches(points: np.ndarray) -> Matches:
    return Matches(points[:, 2:], points[:, :2], np.tile(np.eye(2), (len(points), 1, 1)), np.ones(len(points)))


def _spread(points: np.ndarray, model: str) -> float:
    """The error of one coordinate, allowing for what the model's own freedom absorbs."""
    matches = _matches(points)
    with contextlib.suppress(np.linalg.LinAlgError):
        squares = (matches.errors(fit(matches, model)) ** 2).sum()
        return math.sqrt(squares / max(2 * len(points) - MODELS[model].shape[1], 1))
    return math.inf


def _simplest_fit(points: np.ndarray, size: Size) -> tuple[np.ndarray, str] | None:
    spreads = {model: _spread(points, model) for model in MODELS}
    if math.isinf(spreads["affine"]):
        return None
    pixel = max(zoom_of(fit(_matches(points), "affine"), size), 1)
    enough = max(CLICK_ERROR * pixel, RICHER_GAIN * min(spreads.values()))
    model = next(model for model, spread in spreads.items() if spread <= enough)
    matrix = fit(_matches(points), model)
    return (matrix, model) if keeps_whole(matrix, size) else None


def _read_points(path: Path, sizes: Mapping[str, Size]) -> tuple[list[int], np.ndarray]:
    order, lines, rows = [0, 1, 2, 3], [], []
    for line, text in text_lines(path):
        if sorted(names := _CELL.findall(text.lower().removeprefix("#"))) == sorted(COLUMNS):  # NumPy writes the #
            order = [names.index(column) for column in COLUMNS]
            continue
        if not (cells := _CELL.findall(_COMMENT.sub("", text))):
            continue
        try:
            rows.append(_read_row(cells, order, sizes))
        except BadObject as cause:
            advice = f"A row is {' '.join(COLUMNS)}, in pixels, with a decimal point and not a decimal comma."
            raise UserError(f"{path}, line {line}: {cause} {advice}") from None
        lines.append(line)
    if not FEWEST_POINTS <= len(rows) <= MOST_POINTS:
        raise UserError(f"{path} has {len(rows):,} matching points. Give from {FEWEST_POINTS} to {MOST_POINTS:,}.")
    return lines, np.array(rows) + 0.5  # a viewer numbers a pixel by its corner, and the user means its centre


def _read_row(cells: list[str], order: list[int], sizes: Mapping[str, Size]) -> list[float]:
    if len(cells) != len(COLUMNS):
        raise BadObject(f"it has {len(cells)} values.")
    row = [number(cells[index]) for index in order]
    for column, value, length in zip(COLUMNS, row, (*sizes["rgb"], *sizes["tir"]), strict=True):
        if not -1 <= value <= length:
            raise BadObject(f"{column} is {value:g}, outside that image's {length} pixels.")
    return row
