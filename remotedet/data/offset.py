"""How far a thermal picture lies from an RGB one that it should match."""

import cv2
import numpy as np

from remotedet.data.structure import Scene, correlation, edge_field, spectrum, summit

WORKING_SIDE = 384
REACH = 0.15  # of the long side
CLEAR_PEAK = 7.0  # standard deviations above the other shifts


def measure_offset(rgb: np.ndarray, tir: np.ndarray) -> tuple[float, float] | None:
    """How many pixels further right and down things lie in `tir`, or None if the pair does not tell.

    Both are grey, 8-bit and of one size.
    """
    fields = [edge_field(Scene.of(picture, WORKING_SIDE)) for picture in (tir, rgb)]
    height, width = fields[0].shape[:2]
    reach = max(round(REACH * max(height, width)), 2)
    padded = cv2.getOptimalDFTSize(width + 2 * reach), cv2.getOptimalDFTSize(height + 2 * reach)
    scores = correlation(spectrum(fields[0], padded) * spectrum(fields[1], padded).conj())
    scores = np.roll(scores, (reach, reach), (0, 1))[: 2 * reach + 1, : 2 * reach + 1]
    row, column = divmod(int(scores.argmax()), scores.shape[1])
    if {row, column} & {0, 2 * reach} or scores[row, column] <= CLEAR_PEAK * scores.std():
        return None
    dx, dy = (summit(scores, row, column) - reach) * (rgb.shape[1] / width, rgb.shape[0] / height)
    return float(dx), float(dy)
