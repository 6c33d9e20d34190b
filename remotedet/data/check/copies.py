"""Tells a copy of a frame, even one re-encoded or resized, from a frame that only looks like it."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from remotedet.modalities import channel_slices

_THUMBNAIL_SIDE = 16
_MIN_CORRELATION = 0.97  # of thumbnails; it only picks the frames that are worth comparing
_CANDIDATES = 2  # for each frame and modality
_ROWS_AT_ONCE = 256

_CELLS = 96  # along each side when two frames are compared; a vehicle spans a few
_MIN_CELL = 2  # pixels
_DETAIL = 2.0  # grey levels by which a cell stands out from those around it
_MIN_DETAILED_SHARE = 0.1  # below this a frame is blank, and any two blank frames are alike
_MAX_UNEXPLAINED = 0.25  # of the detail's amplitude
_MAX_CELL_DIFFERENCE = 12.0  # grey levels


def grey_planes(pixels: np.ndarray, modalities: Sequence[str]) -> dict[str, np.ndarray]:
    """One channel for each modality of a frame."""
    return {
        modality: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if modality == "rgb" else pixels[..., channels.start].copy()
        for modality, channels in channel_slices(modalities).items()
    }


def thumbnail(grey: np.ndarray) -> np.ndarray:
    """A vector whose product with another is their correlation. That of a flat frame is zero."""
    cells = _shrink(grey, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)).ravel()
    cells -= cells.mean()
    length = float(np.linalg.norm(cells))
    return cells / length if length > 0.01 else np.zeros_like(cells)


def look_alikes(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, int]]:
    """For each thumbnail of `second`, the few of `first` that are nearest, if they are near at all."""
    for start in range(0, len(second), _ROWS_AT_ONCE):
        correlations = second[start : start + _ROWS_AT_ONCE] @ first.T
        for _ in range(_CANDIDATES):
            best = correlations.argmax(1)
            rows = np.flatnonzero(correlations[np.arange(len(best)), best] >= _MIN_CORRELATION)
            yield from zip(best[rows].tolist(), (start + rows).tolist(), strict=True)
            correlations[rows, best[rows]] = -1


def is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two grey images hold the same fine detail, with nothing moved, added or taken away."""
    height, width = (max(min(_CELLS, side // _MIN_CELL), 1) for side in np.minimum(first.shape, second.shape).tolist())
    one, other = (_detail(_shrink(grey, (width, height))) for grey in (first, second))
    if min(np.mean(np.abs(detail) > _DETAIL) for detail in (one, other)) < _MIN_DETAILED_SHARE:
        return False
    other *= one.std() / other.std()  # resizing softens edges, and moves the thermal window
    difference = one - other
    return bool(difference.std() <= _MAX_UNEXPLAINED * one.std() and np.abs(difference).max() <= _MAX_CELL_DIFFERENCE)


def _shrink(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # A dark frame's content lies between the whole levels, so the last step is taken in floats.
    if max(grey.shape) > 2048:
        grey = cv2.resize(grey, (1024, 1024), interpolation=cv2.INTER_AREA)
    return cv2.resize(grey.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _detail(cells: np.ndarray) -> np.ndarray:
    """Without the lighting, which night frames share, and without the finest grain, which resizing changes."""
    return cv2.GaussianBlur(cells, (0, 0), 0.8) - cv2.GaussianBlur(cells, (0, 0), 4)
