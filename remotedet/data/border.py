"""The white band around DroneVehicle's frames."""

from collections.abc import Iterable

import numpy as np

from remotedet.data import thermal

_TOLERANCE = 0.1  # of the range from black to white
_JPEG_BLOCK = 16  # ringing reaches this far into the band


def border_offset(pictures: Iterable[np.ndarray], border: int) -> int:
    """`border` if one picture shows the white band and none has anything in it, else 0."""
    if not border:
        return 0
    shown = False
    for picture in pictures:
        if min(picture.shape[:2]) <= 2 * border:
            return 0
        if picture.dtype not in (np.uint8, np.uint16):
            picture = thermal.apply_window(picture, thermal.contrast_window(picture))
        black, white = (0, 255) if picture.dtype == np.uint8 else (int(picture.min()), int(picture.max()))
        slack = _TOLERANCE * (white - black)
        width = border - min(_JPEG_BLOCK, border // 2)
        strips = (picture[:width], picture[-width:], picture[width:-width, :width], picture[width:-width, -width:])
        darkest = min(int(strip.min()) for strip in strips)
        if darkest >= white - slack:
            # A frame that is white all over is overexposed, not bordered.
            shown = shown or int(crop(picture, border).min()) < white - slack
        elif max(int(strip.max()) for strip in strips) - darkest > slack:
            return 0
    return border if shown else 0


def crop(picture: np.ndarray, offset: int) -> np.ndarray:
    return picture[offset:-offset, offset:-offset] if offset else picture
