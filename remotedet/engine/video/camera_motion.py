"""How the ground moves from one frame to the next."""

import cv2
import numpy as np

from remotedet.data.frames import Frame
from remotedet.geometry import boxes_to_corners

SIDE = 320  # frames are shrunk to about this
MARGIN = 6  # pixels added to each side's length of a box, whose outline is no ground either
MOST_POINTS, FEWEST_POINTS = 100, 6


class CameraMotion:
    """Ultralytics' own estimate sees only RGB, so it loses the ground at night, and it also follows the vehicles."""

    def __init__(self) -> None:
        self._before: tuple[np.ndarray, np.ndarray | None] | None = None

    def since_last(self, frame: Frame, boxes: np.ndarray) -> np.ndarray:
        """A 2x3 shift, turn and zoom in the file's pixels; none where the ground has no texture."""
        ground, step = _ground(frame.pixels)
        step *= frame.size[0] / frame.pixels.shape[1]
        mask = np.full_like(ground, 255)
        widened = boxes + np.array([0, 0, MARGIN, MARGIN, 0]) * step
        for corners in ((boxes_to_corners(widened) - frame.origin) / step).round().astype(np.int32):
            cv2.fillConvexPoly(mask, corners, 0)
        earlier, points = self._before or (ground, None)
        self._before = ground, cv2.goodFeaturesToTrack(ground, MOST_POINTS, 0.01, max(ground.shape) / 40, mask=mask)
        if points is None or earlier.shape != ground.shape:
            return np.eye(2, 3)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(earlier, ground, points, None, winSize=(15, 15), maxLevel=4)
        found = found.ravel() > 0
        if found.sum() < FEWEST_POINTS:
            return np.eye(2, 3)
        start, end = (spots.reshape(-1, 2)[found] * step + frame.origin for spots in (points, moved))
        motion, agree = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=step)
        return np.eye(2, 3) if motion is None or agree.sum() < FEWEST_POINTS else motion


def _ground(pixels: np.ndarray) -> tuple[np.ndarray, float]:
    """The modalities' mean, which has texture by night too, and by how many times it is shrunk."""
    step = min(max(round(max(pixels.shape) / SIDE), 1), *pixels.shape[:2])
    height, width = pixels.shape[0] // step, pixels.shape[1] // step
    # Whole steps take OpenCV's fast path.
    small = cv2.resize(pixels[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA)
    weights = {1: [1], 3: [1 / 3] * 3, 4: [1 / 6] * 3 + [1 / 2]}[pixels.shape[2]]
    return cv2.transform(small, np.array([weights], np.float32)), step
