"""Thermal intensity, and the contrast window that makes 8-bit and 16-bit copies of a scene look alike."""

import cv2
import numpy as np

from remotedet.errors import UserError

WINDOW: dict[str, float] = {
    "tail": 0.0005,  # share of the pixels that saturates at each end
    "min_span": 32,  # in the file's own levels, so that the noise of a flat frame is not stretched into a scene
    "no_data_edge": 0.05,  # share of the frame's edge that pure black or white must cover to count as no-data
}


def colour_spread(picture: np.ndarray) -> np.ndarray:
    """The largest channel less the smallest, out of 255, on every fourth row and column."""
    if picture.ndim == 2:
        return np.zeros(1, np.uint8)
    height, width = picture.shape[:2]
    sample = cv2.resize(picture, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_NEAREST)
    blue, green, red = cv2.split(sample)[:3]
    high, low = np.maximum(np.maximum(blue, green), red), np.minimum(np.minimum(blue, green), red)
    if picture.dtype == np.uint8:
        return high - low
    return (high - low) * (255 / max(int(high.max()) - int(low.min()), 255))


def intensity(picture: np.ndarray, name: str) -> np.ndarray:
    """One channel at the picture's own bit depth."""
    if picture.ndim == 2:
        return picture
    spread = colour_spread(picture)
    # Either a tint over much of the frame, or strong colour on its few hottest objects. JPEG noise is neither.
    if np.count_nonzero(spread > 16) > 0.05 * spread.size or np.count_nonzero(spread > 64) > 0.001 * spread.size:
        raise UserError(
            f"{name}: this thermal image is in colour, and brightness does not follow temperature in most palettes. "
            "Export it as white-hot grey with no overlay, or check that rgb and tir are not swapped."
        )
    return cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)


def contrast_window(scene: np.ndarray) -> tuple[float, float]:
    """The levels that become 0 and 255. `scene` is a whole frame less its border, never a tile."""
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
    """Fill from warping or stitching reaches the edge, unlike a saturated car. No 16-bit sensor reads 0."""
    edge = np.concatenate([scene[0], scene[-1], scene[:, 0], scene[:, -1]])
    levels = [level for level in (0, top) if np.count_nonzero(edge == level) > WINDOW["no_data_edge"] * edge.size]
    return levels if scene.dtype == np.uint8 else [0, *levels]


def apply_window(picture: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    low, high = window
    levels = np.arange(np.iinfo(picture.dtype).max + 1, dtype=np.float32)
    table = np.rint(np.clip((levels - low) * (255 / (high - low)), 0, 255)).astype(np.uint8)
    return cv2.LUT(picture, table) if picture.dtype == np.uint8 else table[picture]
