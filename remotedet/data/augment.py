"""Training augmentation. One warp moves all channels of a frame, so only `tir_shift` parts the modalities."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from remotedet.data.letterbox import PAD_VALUE
from remotedet.data.photometry import jitter
from remotedet.data.registration.drift import move_thermal
from remotedet.options import TrainOptions

MIN_SIDE = 2.0  # pixels; a thinner box is widened to this, since its overlap would be too brittle to learn from
OBJECT_FOCUS = 0.5  # chance that a mosaic piece is cut around an object


class Labelled(NamedTuple):
    pixels: np.ndarray  # (H, W, C) uint8
    boxes: np.ndarray  # (N, 5)
    classes: np.ndarray  # (N,)


def augment(
    frames: Sequence[Labelled],
    size: tuple[int, int],
    modalities: Sequence[str],
    options: TrainOptions,
    random: np.random.Generator,
    rarity: np.ndarray | None = None,
) -> Labelled:
    """A (width, height) canvas that shows one frame, or a mosaic of four that favours classes by their `rarity`."""
    width, height = size
    windows = [(0, 0, width, height)]
    if len(frames) > 1:
        x, y = (random.uniform(0.25, 0.75, 2) * size).astype(int)
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    canvas = np.empty((height, width, frames[0].pixels.shape[2]), np.uint8)
    boxes, classes = [], []
    for frame, (left, top, right, bottom) in zip(frames, windows, strict=True):
        window = np.array([right - left, bottom - top])
        linear = _random_linear_map(options, random)
        if len(frames) > 1:
            focus = _random_focus(frame, window / np.hypot(*linear[0]), rarity, random)
            shift = window / 2 - linear @ focus
        else:
            centre = np.array(frame.pixels.shape[1::-1]) / 2
            shift = window * (0.5 + random.uniform(-1, 1, 2) * options.translate) - linear @ centre
        piece = _warp(frame, linear, shift, window)
        canvas[top:bottom, left:right] = piece.pixels
        boxes.append(piece.boxes + np.array([left, top, 0, 0, 0]))
        classes.append(piece.classes)
    jitter(canvas, modalities, options, random)
    if options.tir_shift and len(modalities) > 1:
        drift = random.triangular(-1, 0, 1, 2) * options.tir_shift * width
        move_thermal(canvas, [round(along) for along in drift], options.follow or "rgb")
    return Labelled(canvas, np.concatenate(boxes), np.concatenate(classes))


def _random_linear_map(options: TrainOptions, random: np.random.Generator) -> np.ndarray:
    """Rotation, zoom and flips: maps that keep a rectangle a rectangle."""
    turn = np.radians(random.uniform(-1, 1) * options.degrees)
    flips = np.where(random.random(2) < (options.fliplr, options.flipud), -1, 1)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    return (1 + random.uniform(-1, 1) * options.zoom) * rotation * flips


def _random_focus(
    frame: Labelled, view: np.ndarray, rarity: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """The point of the frame to put in the middle of a mosaic piece, such that the frame fills the piece."""
    size = np.array(frame.pixels.shape[1::-1])
    reach = np.minimum(view, size) / 2
    focus = random.uniform(0, size)
    weights = np.ones(len(frame.boxes)) if rarity is None else rarity[frame.classes]
    # The rarer a frame's objects, the less often a piece may miss them.
    if len(weights) and random.random() < 1 - (1 - OBJECT_FOCUS) / weights.max():
        chosen = random.choice(len(weights), p=None if rarity is None else weights / weights.sum())
        focus = frame.boxes[chosen, :2] + random.uniform(-0.8, 0.8, 2) * reach
    return focus.clip(reach, size - reach)


def _warp(frame: Labelled, linear: np.ndarray, shift: np.ndarray, window: np.ndarray) -> Labelled:
    # Labels count from a pixel's corner and OpenCV from its middle.
    matrix = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
    pixels = cv2.warpAffine(frame.pixels, matrix, window.tolist(), borderValue=(PAD_VALUE,) * 4)
    centres = frame.boxes[:, :2] @ linear.T + shift
    headings = np.column_stack([np.cos(frame.boxes[:, 4]), np.sin(frame.boxes[:, 4])]) @ linear.T
    sides = frame.boxes[:, 2:4] * np.hypot(*linear[0])
    boxes = np.column_stack([centres, sides, np.arctan2(headings[:, 1], headings[:, 0])])
    shown = ((centres > 0) & (centres < window)).all(1)
    boxes = trim_to_window(boxes[shown], window)
    boxes[:, 2:4] = boxes[:, 2:4].clip(min=MIN_SIDE)
    return Labelled(np.atleast_3d(pixels), boxes, frame.classes[shown])


def trim_to_window(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Shortens boxes along their own axes to end at the window's edge. Their centres must lie inside it.

    The angle stays the object's, even where the remnant is wider than long: a cut never turns it by 90 degrees.
    """
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    centres, sides = boxes[:, :2], []
    for side, axis in ((boxes[:, 2], np.column_stack([cos, sin])), (boxes[:, 3], np.column_stack([-sin, cos]))):
        ahead, behind = (
            np.minimum(side / 2, (np.where(way > 0, window - centres, centres) / (np.abs(way) + 1e-12)).min(1))
            for way in (axis, -axis)
        )
        centres = centres + axis * (ahead - behind)[:, None] / 2
        sides.append(ahead + behind)
    return np.column_stack([centres, *sides, boxes[:, 4]])
