"""Training augmentation that changes pixel values and moves nothing."""

from collections.abc import Sequence

import cv2
import numpy as np

from remotedet.data.letterbox import PAD_VALUE
from remotedet.geometry.compiled import kernel
from remotedet.options import TrainOptions


def jitter(canvas: np.ndarray, modalities: Sequence[str], options: TrainOptions, random: np.random.Generator) -> None:
    planes = list(cv2.split(canvas))
    if "rgb" in modalities:
        hue, saturation, value = random.uniform(-1, 1, 3) * (options.hsv_h, options.hsv_s, options.hsv_v)
        shift_hsv(*(plane.ravel() for plane in planes[:3]), *map(np.float32, (hue % 1, 1 + saturation, 1 + value)))
    if "tir" in modalities:
        gain, log_gamma = random.uniform(-1, 1, 2) * options.tir_contrast
        table = 255 * (1 + gain) * np.linspace(0, 1, 256) ** np.exp(log_gamma)
        if options.tir_invert and random.random() < options.tir_invert and _is_mid_grey(planes[-1]):
            table = table[::-1]
        planes[-1] = cv2.LUT(planes[-1], table.round().clip(0, 255).astype(np.uint8))
    cv2.merge(planes, canvas)


def _is_mid_grey(thermal: np.ndarray) -> bool:
    """On such a ground an object may be hot or cold. On a dark one, being hot is what tells it."""
    levels = thermal[::8, ::8]
    levels = levels[levels != PAD_VALUE]
    return bool(len(levels)) and bool(64 < np.median(levels) < 192)


@kernel
def shift_hsv(
    red: np.ndarray, green: np.ndarray, blue: np.ndarray, turn: float, saturate: float, brighten: float
) -> None:
    """In place, and in one pass where OpenCV takes three. Every value is float32 so that the loop vectorises."""
    real = np.float32
    for i in range(len(red)):
        r, g, b = real(red[i]), real(green[i]), real(blue[i])
        value = _larger(r, _larger(g, b))
        chroma = value + _larger(-r, _larger(-g, -b))
        rise = g - b if value == r else (b - r + chroma * real(2) if value == g else r - g + chroma * real(4))
        hue = rise / _larger(chroma, real(1)) + turn * real(6)  # in sixths of the circle
        top = -_larger(-value * brighten, real(-255))
        depth = top * _clipped(chroma * saturate / _larger(value, real(1)))
        red[i] = _level(hue + real(5), top, depth)
        green[i] = _level(hue + real(3), top, depth)
        blue[i] = _level(hue + real(1), top, depth)


@kernel
def _level(phase: float, top: float, depth: float) -> np.int32:
    real = np.float32
    phase -= np.floor(phase * real(1 / 6)) * real(6)
    return np.int32(top - depth * _clipped(real(2) - abs(phase - real(2))) + real(0.5))


@kernel
def _clipped(share: float) -> float:
    return _larger(-_larger(-share, np.float32(-1)), np.float32(0))


@kernel
def _larger(first: float, second: float) -> float:
    return first if first > second else second  # `max` would look for NaN
