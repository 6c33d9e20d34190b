"""From a raster's own values to the network's 8 bits. A sample of the whole scene settles how, never a tile."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from remotedet.data import thermal
from remotedet.data.false_colour import identify, levels_in
from remotedet.data.geo.raster import Raster, Window
from remotedet.errors import UserError

Levels = Callable[[np.ndarray], np.ndarray]


def colour_levels(raster: Raster, window: Window) -> Levels:
    """Deeper colour is scaled by the bits that it uses, or from 0 to 1 if it is reflectance."""
    if raster.dtype == np.uint8 or raster.has_palette:
        return np.asarray if raster.is_colour else partial(cv2.cvtColor, code=cv2.COLOR_GRAY2BGR)
    if not raster.is_colour:
        raise UserError(f"{raster.name}: one band of {raster.dtype} is read only as thermal. Are rgb and tir swapped?")
    bright = float(np.quantile(_readings(raster, window), 1 - thermal.WINDOW["tail"]))
    bits = max(math.ceil(math.log2(max(bright, 0) + 1)), 8)
    white = 1 if raster.dtype.kind == "f" and bright < 2 else 2 ** (16 if bits == 15 else bits) - 1
    return partial(thermal.apply_window, window=(0, white))


def thermal_levels(raster: Raster, window: Window) -> Levels:
    sample = _readings(raster, window)
    intensity = _intensity_for(sample, raster.name)
    contrast = thermal.contrast_window(intensity(sample))
    return lambda values: thermal.apply_window(intensity(values), contrast)


def _intensity_for(sample: np.ndarray, name: str) -> Levels:
    if sample.ndim == 2:
        return np.asarray
    is_tabulated = sample.dtype in (np.uint8, np.uint16)
    grey: Levels = partial(cv2.cvtColor, code=cv2.COLOR_BGR2GRAY) if is_tabulated else lambda values: values[..., 1]
    if np.array_equal(thermal.intensity(sample, name), grey(sample)):
        return grey
    if sample.dtype != np.uint8:
        raise UserError(f"{name}: false colour is read only with 8 bits. Export the temperatures as one band.")
    return partial(levels_in, palette=identify(sample, name))


def _readings(raster: Raster, window: Window) -> np.ndarray:
    """The sample as a picture. If it has gaps, the rest is packed into a square."""
    values, valid = raster.sample(window)
    if valid.all():
        return values
    side = max(math.ceil(math.sqrt(np.count_nonzero(valid))), 1)
    return np.resize(values[valid], (side, side, *values.shape[2:]))
