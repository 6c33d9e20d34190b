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
    drawn = []
    for panel in panels:
        zoom = min(max(MIN_PANEL_SIDE // max(panel.shape[:2]), 1), MAX_PANEL_SIDE / max(panel.shape[:2]))
        panel = cv2.resize(panel, None, fx=zoom, fy=zoom)
        if panel.ndim == 2:
            panel = cv2.cvtColor(panel, cv2.COLOR_GRAY2BGR)
        # In a large scene, lines that suit the picture would hide the objects.
        usual_breadth = np.median(boxes[:, 3]) * zoom if len(boxes) else 0
        thickness = max(round(min(max(panel.shape) / 800, usual_breadth / 10)), 1)
        for index, corners in enumerate((boxes_to_corners(boxes) * zoom).round().astype(np.int32)):
            colour = _class_colour(classes[index])
            cv2.polylines(panel, [corners], True, colour, thickness, cv2.LINE_AA)
            if captions:
                corner = (corners.min(0) - (0, 2)).clip((0, 10 * thickness)).tolist()
                font = cv2.FONT_HERSHEY_SIMPLEX
                cv2.putText(panel, captions[index], corner, font, 0.35 * thickness, colour, thickness, cv2.LINE_AA)
        drawn.append(panel)
    return np.hstack(drawn)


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
