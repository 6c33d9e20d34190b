"""Thermal intensity, and the contrast window that makes 8-bit, 16-bit and float copies of a scene look alike."""

from typing import Any

import cv2
import numpy as np

from remotedet.data.false_colour import palette_levels

WINDOW: dict[str, float] = {
    "tail": 0.0005,  # share of the pixels that saturates at each end
    "min_span": 32,  # in the file's own levels, so that the noise of a flat frame is not stretched into a scene
    "no_data_edge": 0.05,  # share of the frame's edge that pure black or white must cover to count as no-data
}
# For float, signed and 32-bit frames, whose type says nothing of their unit. Stored models must match WINDOW exactly.
FLOAT_WINDOW: dict[str, Any] = {
    "no_data_from": 1e9,  # in magnitude; NaN counts too
    "no_data_marks": (-99999, -32768, -32767, -10000, -9999, -999, -273, 9999, 32767, 65535),  # before the point
    "no_data_fills": (1, 255),  # white, where it covers no_data_edge; 0 is left out wherever it is
    # By the largest magnitude in the window: fractions of a 16-bit range, then degrees; above that, min_span counts.
    "min_spans": ((1, WINDOW["min_span"] / 65535), (1000, 1)),
}
_TABULATED = (np.uint8, np.uint16)


def colour_spread(picture: np.ndarray) -> np.ndarray:
    """The largest channel less the smallest, out of 255, on every fourth row and column."""
    if picture.ndim == 2:
        return np.zeros(1, np.uint8)
    height, width = picture.shape[:2]
    if picture.dtype in _TABULATED:
        sample = cv2.resize(picture, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_NEAREST)
    else:
        sample = apply_window(picture[::4, ::4, :3], contrast_window(picture[::4, ::4, :3].reshape(-1, 1)))
    blue, green, red = cv2.split(sample)[:3]
    high, low = np.maximum(np.maximum(blue, green), red), np.minimum(np.minimum(blue, green), red)
    if sample.dtype == np.uint8:
        return high - low
    return (high - low) * (255 / max(int(high.max()) - int(low.min()), 255))


def intensity(picture: np.ndarray, name: str) -> np.ndarray:
    """One channel at the picture's own bit depth; 8 bits from a false-colour palette."""
    if picture.ndim == 2:
        return picture
    spread = colour_spread(picture)
    # Either a tint over much of the frame, or strong colour on its few hottest objects. JPEG noise is neither.
    if np.count_nonzero(spread > 16) > 0.05 * spread.size or np.count_nonzero(spread > 64) > 0.001 * spread.size:
        return palette_levels(_as_8_bit_colour(picture), name)
    return cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if picture.dtype in _TABULATED else picture[..., 1].copy()


def _as_8_bit_colour(picture: np.ndarray) -> np.ndarray:
    if picture.dtype == np.uint8:
        return picture if picture.shape[2] == 3 else cv2.cvtColor(picture, cv2.COLOR_BGRA2BGR)
    brightest = np.nanmax(picture[..., :3])
    return apply_window(picture[..., :3], (0, next((white for white in (1, 255) if brightest <= white), 65535)))


def contrast_window(scene: np.ndarray) -> tuple[float, float]:
    """The levels that become 0 and 255. `scene` is a whole frame less its border, never a tile."""
    if scene.dtype not in _TABULATED:
        return _float_window(_as_float(scene))
    top = int(np.iinfo(scene.dtype).max)
    counts = cv2.calcHist([scene], [0], None, [top + 1], [0, top + 1]).ravel().astype(np.int64)
    measured = counts.copy()
    measured[_no_data_levels(scene, top)] = 0
    # A single level is no scene: it is a mark on a black or white ground.
    cumulative = np.cumsum(measured if np.count_nonzero(measured) > 1 else counts)
    tail = int(WINDOW["tail"] * cumulative[-1])
    low, high = np.searchsorted(cumulative, [tail + 1, cumulative[-1] - tail]).tolist()
    span = max(high - low, WINDOW["min_span"])
    start = min(max((low + high - span) / 2, 0), top - span)
    return start, start + span


def _no_data_levels(scene: np.ndarray, top: int) -> list[int]:
    """No 16-bit sensor reads 0."""
    levels = _fills(scene, (0, top))
    return levels if scene.dtype == np.uint8 else [0, *levels]


def _fills(scene: np.ndarray, candidates: tuple[int, ...]) -> list[int]:
    """Fill from warping or stitching reaches the edge, unlike a saturated car."""
    edge = np.concatenate([scene[0], scene[-1], scene[:, 0], scene[:, -1]])
    return [level for level in candidates if np.count_nonzero(edge == level) > WINDOW["no_data_edge"] * edge.size]


def _as_float(picture: np.ndarray) -> np.ndarray:
    return picture.astype(np.result_type(picture.dtype, np.float32), copy=False)


def is_reading(values: np.ndarray) -> np.ndarray:
    return np.abs(values) < FLOAT_WINDOW["no_data_from"]


def _float_window(scene: np.ndarray) -> tuple[float, float]:
    values = scene[is_reading(scene) & ~np.isin(np.trunc(scene), np.float32(FLOAT_WINDOW["no_data_marks"]))]
    if not values.size:
        return 0.0, 1.0
    measured = values[~np.isin(values, np.array([0, *_fills(scene, FLOAT_WINDOW["no_data_fills"])], np.float32))]
    if measured.size and measured.min() < measured.max():
        values = measured
    tail = int(WINDOW["tail"] * values.size)
    values.partition([tail, -1 - tail])
    low, high = float(values[tail]), float(values[-1 - tail])
    floors = (floor for limit, floor in FLOAT_WINDOW["min_spans"] if max(-low, high) <= limit)
    span = max(high - low, next(floors, WINDOW["min_span"]))
    return (low + high - span) / 2, (low + high + span) / 2


def apply_window(picture: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """uint8 of the same shape. NaN and infinities become 0."""
    if picture.dtype not in _TABULATED:
        values = _as_float(picture)
        return _stretch(np.where(is_reading(values), values, window[0]), window)
    table = _stretch(np.arange(np.iinfo(picture.dtype).max + 1, dtype=np.float32), window)
    return cv2.LUT(picture, table) if picture.dtype == np.uint8 else table[picture]


def _stretch(values: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """Overwrites `values`."""
    low, high = window
    values -= low
    values *= 255 / (high - low)
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)
