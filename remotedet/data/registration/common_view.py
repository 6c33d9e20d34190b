"""The part of a scene that both cameras of a rig see, in the RGB file's coordinates."""

from collections.abc import Mapping

import cv2
import numpy as np

from remotedet.data.letterbox import PAD_VALUE, resize
from remotedet.data.registration.homography import Size, outline, project, shift, stretch, warp
from remotedet.data.registration.rig import Rig
from remotedet.errors import UserError

_FRACTION_BITS = 4


class CommonView:
    """`origin` and `size` give the upright window around it. `borders` are the bands that hold no scene."""

    def __init__(self, rig: Rig, sizes: Mapping[str, Size], borders: Mapping[str, int] | None = None) -> None:
        borders = borders or dict.fromkeys(sizes, 0)
        self.matrix = rig.matrix(sizes)
        self._thermal = project(self.matrix, outline(sizes["tir"], borders["tir"]))
        scene = outline(sizes["rgb"], borders["rgb"])
        self.origin = np.maximum(self._thermal.min(0), scene[0]).round().astype(int)
        width, height = (np.minimum(self._thermal.max(0), scene[2]).round() - self.origin).astype(int).tolist()
        if min(width, height) < 1:
            raise UserError(f"By {rig.name}, the two cameras see nothing in common. Run `remotedet align` again.")
        self.size = width, height

    def holds(self, points: np.ndarray) -> np.ndarray:
        """For each of (N, 2) points, whether both cameras see it."""
        sides, towards = np.roll(self._thermal, -1, 0) - self._thermal, points[:, None] - self._thermal
        turns = sides[:, 0] * towards[..., 1] - sides[:, 1] * towards[..., 0]
        in_window = ((points >= self.origin) & (points <= self.origin + self.size)).all(1)
        return in_window & ((turns >= 0).all(1) | (turns <= 0).all(1))  # a mirror turns the other way

    def stack(self, bgr: np.ndarray, heat: np.ndarray, size: Size) -> np.ndarray:
        """The window's R, G, B and thermal at `size`. What only one camera sees looks like padding."""
        (left, top), (width, height) = self.origin, self.size
        to_pixels = stretch(self.size, size) @ shift(-left, -top)
        pixels = cv2.cvtColor(resize(bgr[top : top + height, left : left + width], size)[0], cv2.COLOR_BGR2RGBA)
        pixels[..., 3] = warp(heat, to_pixels @ self.matrix, size)
        unseen = np.ones(pixels.shape[:2], np.uint8)
        corners = (project(to_pixels, self._thermal) - 0.5) * 2**_FRACTION_BITS
        cv2.fillConvexPoly(unseen, corners.round().astype(np.int32), (0,), shift=_FRACTION_BITS)
        pixels.view(np.uint32)[..., 0][unseen.view(bool)] = PAD_VALUE * 0x01010101  # all four channels at once
        return pixels
