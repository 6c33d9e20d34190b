"""How far a thermal picture lies from an RGB one that it should match."""

import numpy as np

from remotedet.data.registration.structure import Scene, edge_field, inner_summit, shift_scores

WORKING_SIDE = 384
CLEAR_PEAK = 7.0  # standard deviations above the other shifts


def measure_offset(rgb: np.ndarray, tir: np.ndarray) -> tuple[float, float] | None:
    """How many pixels further right and down things lie in `tir`, or None if the pair does not tell.

    Both are grey, 8-bit and of one size.
    """
    felt, seen = (edge_field(Scene.of(picture, WORKING_SIDE)) for picture in (tir, rgb))
    (height, width), scores = felt.shape[:2], shift_scores(felt, seen)
    if (peak := inner_summit(scores)) is None or scores.max() <= CLEAR_PEAK * scores.std():
        return None
    dx, dy = (peak - len(scores) // 2) * (rgb.shape[1] / width, rgb.shape[0] / height)
    return float(dx), float(dy)
