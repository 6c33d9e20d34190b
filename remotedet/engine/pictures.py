"""Draws boxes on the modalities, side by side."""

import colorsys
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from remotedet.data.augment import Labelled
from remotedet.geometry import boxes_to_corners
from remotedet.modalities import channel_slices

MIN_PANEL_SIDE = 512  # smaller frames are enlarged, so that captions do not hide them
MAX_PANEL_SIDE = 32_000  # two must fit in a JPEG
MAX_BATCH_SAMPLES = 8


def side_by_side(
    panels: Iterable[np.ndarray], boxes: np.ndarray, classes: np.ndarray, captions: Sequence[str] = ()
) -> np.ndarray:
    """A BGR picture of BGR or grey panels of one size, each with all the boxes."""
    panels = list(panels)
    longest = max(panels[0].shape[:2])
    zoom = min(max(MIN_PANEL_SIDE // longest, 1), MAX_PANEL_SIDE / longest)
    height, width = (max(round(side * zoom), 1) for side in panels[0].shape[:2])
    # In a large scene, lines that suit the picture would hide the objects.
    usual_breadth = np.median(boxes[:, 3]) * zoom if len(boxes) else 0
    thickness = max(round(min(longest * zoom / 800, usual_breadth / 10)), 1)
    outlines = (boxes_to_corners(boxes) * zoom).round().astype(np.int32)
    picture = np.empty((height, width * len(panels), 3), np.uint8)  # drawn in place: copies are most of a frame's cost
    for panel, place in zip(panels, np.hsplit(picture, len(panels)), strict=True):
        cv2.resize(as_bgr(panel), (width, height), dst=place)
        for index, corners in enumerate(outlines):
            colour = _class_colour(classes[index])
            cv2.polylines(place, [corners], True, colour, thickness, cv2.LINE_AA)
            if captions:
                corner = (corners.min(0) - (0, 2)).clip((0, 10 * thickness)).tolist()
                font = cv2.FONT_HERSHEY_SIMPLEX
                cv2.putText(place, captions[index], corner, font, 0.35 * thickness, colour, thickness, cv2.LINE_AA)
    return picture


def as_bgr(picture: np.ndarray) -> np.ndarray:
    """A grey picture may have an axis for its one channel."""
    return picture if picture.shape[2:] == (3,) else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)


def _class_colour(index: int) -> list[float]:
    """Bright and saturated, so that it shows on night frames and on hot objects alike."""
    return list(colorsys.hsv_to_rgb((0.25 + index * 0.382) % 1, 0.85, 255))


def batch_picture(samples: Sequence[Labelled], modalities: Sequence[str]) -> np.ndarray:
    """Training samples as the network sees them, one a row."""
    slices = channel_slices(modalities).values()
    return np.vstack(
        [
            side_by_side((pixels[..., channels][..., ::-1] for channels in slices), boxes, classes)
            for pixels, boxes, classes in samples[:MAX_BATCH_SAMPLES]
        ]
    )


def save_picture(path: Path, picture: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())
