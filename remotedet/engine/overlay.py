"""The picture by which a user judges a rig."""

import cv2
import numpy as np

from remotedet.data.frames import Frame

PANEL = (1024, 1280)  # most height and width
SQUARES = 8  # along the long side
EDGE_SHARE = 0.1  # of the pixels: the steepest, whose ridges are drawn
EDGE_COLOUR = (255, 0, 255)


def overlay_picture(frame: Frame) -> np.ndarray:
    """The common view twice, in BGR: the thermal edges on the RGB picture, and a chequerboard of the two."""
    pixels = frame.fitted(PANEL)[0]
    colour = cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGR)
    heat = cv2.createCLAHE(3, (4, 4)).apply(pixels[..., 3].copy())
    smooth = cv2.GaussianBlur(heat, (0, 0), 2)
    dx, dy = cv2.spatialGradient(smooth)
    steep = max(float(np.quantile(np.hypot(dx, dy), 1 - EDGE_SHARE)), 1)
    outlined = colour.copy()
    outlined[cv2.Canny(dx, dy, steep, 1.5 * steep, L2gradient=True) > 0] = EDGE_COLOUR
    rows, columns = np.indices(heat.shape) * SQUARES // max(heat.shape)
    return np.hstack([outlined, np.where(((rows + columns) % 2 == 1)[..., None], heat[..., None], colour)])
