"""Brings a frame to the network's size, the same way in training, validation and prediction."""

import cv2
import numpy as np

PAD_VALUE = 114


def fitted_size(width: int, height: int, imgsz: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) that fills `imgsz`, a (height, width) bound, with the same proportions."""
    gain = min(imgsz[0] / height, imgsz[1] / width)
    return max(round(width * gain), 1), max(round(height * gain), 1)


def resize(pixels: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The (H, W, C) pixels at a (width, height), and the (x, y) gains that were applied."""
    height, width = pixels.shape[:2]
    if size != (width, height):
        # Linear sampling skips pixels once the frame shrinks by more than half.
        method = cv2.INTER_AREA if size[0] * 2 < width else cv2.INTER_LINEAR
        pixels = np.atleast_3d(cv2.resize(pixels, size, interpolation=method))
    return pixels, np.array(size) / (width, height)


def round_up(side: int, stride: int) -> int:
    return -(-side // stride) * stride


def pad(pixels: np.ndarray, stride: int, shape: tuple[int, int] | None = None) -> np.ndarray:
    """Pads the right and the bottom to a (height, width) or to whole strides, which leaves coordinates as they are."""
    rows, columns = np.subtract(shape or [round_up(side, stride) for side in pixels.shape[:2]], pixels.shape[:2])
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), constant_values=PAD_VALUE) if rows or columns else pixels
