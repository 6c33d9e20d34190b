"""The few pixels by which registered cameras still drift apart, with height, vibration or a late shutter."""

from collections.abc import Sequence

import cv2
import numpy as np

from remotedet.data.letterbox import fitted_size
from remotedet.data.registration.homography import size_of
from remotedet.data.registration.structure import Scene, edge_field, inner_summit, shift_scores
from remotedet.modalities import CHANNELS

WORKING_SIDE = 192
# Shares of the long side. Below the first, parallax leaves no one shift that suits the whole frame.
LEAST_DRIFT, MOST_DRIFT = 0.0055, 0.03
CLEAR_MATCH = 18  # in standard deviations of independent pixels; unrelated frames reach about 13
CLEAR_GAIN = 1.1  # over the match as it stands. Along a straight road, every shift fits about as well.


def realign(pixels: np.ndarray, follow: str) -> None:
    """Moves the other modality of an (H, W, C) frame onto `follow`, in place, if it has clearly drifted."""
    if pixels.shape[2] == sum(CHANNELS.values()) and (drift := measure_drift(pixels)):
        move_thermal(pixels, (-drift[0], -drift[1]), follow)


def move_thermal(pixels: np.ndarray, shift: Sequence[int], follow: str) -> None:
    """By whole (x, y) pixels against RGB, in place. The modality that boxes `follow` stays where it is."""
    moved, (right, down) = (pixels[..., 3], shift) if follow == "rgb" else (pixels[..., :3], np.negative(shift))
    matrix = np.array([[1, 0, right], [0, 1, down]], float)
    moved[:] = cv2.warpAffine(moved, matrix, size_of(pixels), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def measure_drift(pixels: np.ndarray) -> tuple[int, int] | None:
    """How many pixels further right and down things lie in thermal, if that is worth undoing."""
    longest = max(pixels.shape[:2])
    width, height = size = fitted_size(*size_of(pixels), (min(WORKING_SIDE, longest),) * 2)
    if min(size) < 32:
        return None
    # Averaging by halves is several times faster than by any other ratio.
    small = cv2.resize(cv2.resize(pixels, (2 * width, 2 * height)), size, interpolation=cv2.INTER_AREA)
    whole = np.full((height, width), 255, np.uint8)
    greys = small[..., 3], cv2.cvtColor(small, cv2.COLOR_RGBA2GRAY)
    tir, rgb = (edge_field(Scene(grey.astype(np.float32), whole)) for grey in greys)
    scores = shift_scores(tir, rgb, MOST_DRIFT)
    reach, chance = len(scores) // 2, cv2.norm(tir) * cv2.norm(rgb) / np.sqrt(rgb.size)
    peak, needed = inner_summit(scores), max(CLEAR_MATCH * chance, CLEAR_GAIN * scores[reach, reach])
    if peak is None or scores.max() <= needed:
        return None
    right, down = (peak - reach) * longest / max(size)
    return (round(right), round(down)) if np.hypot(right, down) > max(LEAST_DRIFT * longest, 1) else None
