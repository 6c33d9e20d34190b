"""The labels of a training tile."""

import cv2
import numpy as np

from remotedet.data.augment import trim_to_window
from remotedet.data.labels.collector import upright_corners
from remotedet.data.tiling import Tile
from remotedet.geometry import boxes_to_corners

SHORTEST_PIECE = 32  # tile pixels
NEARLY_UNCUT = 0.6  # of a side


def centred_in(boxes: np.ndarray, tile: Tile) -> np.ndarray:
    x, y = boxes[:, 0], boxes[:, 1]
    return (x > tile.left) & (x <= tile.right) & (y > tile.top) & (y <= tile.bottom)


def cut_boxes(boxes: np.ndarray, tile: Tile, overlap: int) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that the tile shows, ending at its edges and counted from its corner, and their rows in `boxes`.

    An object whose centre is outside is labelled only if the tile shows as much of it as the overlap: no other tile
    then has it whole, so the merge needs this piece.
    """
    size, inside = np.array(tile.size), centred_in(boxes, tile)
    local = boxes - (tile.left, tile.top, 0, 0, 0)
    shortest = 0.9 * max(overlap, SHORTEST_PIECE) / tile.scale
    near = (np.abs(local[:, :2] - size / 2) < size / 2 + local[:, 2:3]).all(1)
    shown = inside.copy()
    for row in np.flatnonzero(~inside & near & (local[:, 2] > shortest)):
        if (piece := _visible_part(local[row], size)) is not None:
            shown[row] = (piece[2:4] >= np.minimum(shortest, NEARLY_UNCUT * local[row, 2:4])).all()
            local[row] = piece
    return trim_to_window(local[shown], size), np.flatnonzero(shown)


def _visible_part(box: np.ndarray, size: np.ndarray) -> np.ndarray | None:
    """A box on the object's own axes."""
    window = np.array(upright_corners(0, 0, *size), np.float32).reshape(4, 2)
    area, outline = cv2.intersectConvexConvex(boxes_to_corners(box[None])[0].astype(np.float32), window)
    if area < 1:
        return None
    cos, sin = np.cos(box[4]), np.sin(box[4])
    axes = np.array([[cos, sin], [-sin, cos]])
    along = outline.reshape(-1, 2) @ axes.T
    around = [*(along.min(0) + along.max(0)) / 2 @ axes, *np.ptp(along, axis=0), box[4]]
    return trim_to_window(np.array([around]), size)[0]
