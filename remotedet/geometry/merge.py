"""One scene's objects from the detections of its overlapping tiles.

A seam is an edge of a tile that lies inside the scene. A box that reaches one is a piece; any other is whole.
Two boxes are compared only where both their tiles can see.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from remotedet.geometry.boxes import boxes_to_corners, canonical_boxes
from remotedet.geometry.compiled import kernel
from remotedet.geometry.grid import Grid, build_grid, neighbours
from remotedet.geometry.nms import polygon_nms
from remotedet.geometry.overlap import SCRATCH_SHAPE, area_within, bounds_overlap, shared_area_within
from remotedet.geometry.quadrilaterals import signed_area, upright_bounds

SLACK = 4.0  # tile pixels by which a detector may miss a seam,
RELATIVE_SLACK = 0.08  # and this share of the box's extent besides
SAME_OBJECT = 0.4  # a rectangle fitted around a cut-off corner is only half object
SAME_OBJECT_OTHER_CLASS = 0.6
ASKEW = np.radians(8)
DOUBT = 0.25  # a box with less than this share of a piece's confidence has no say about it


class _Seen(NamedTuple):
    """Boxes, each with the part of the scene in which it was found."""

    boxes: np.ndarray
    confidences: np.ndarray
    groups: np.ndarray
    windows: np.ndarray  # (N, 4): left, top, right, bottom
    scales: np.ndarray
    sources: np.ndarray  # rows of the caller's arrays

    def take(self, rows: np.ndarray) -> "_Seen":
        return _Seen(*(values[rows] for values in self))


def merge_tiles(
    boxes: ArrayLike,
    confidences: ArrayLike,
    classes: ArrayLike,
    tiles: ArrayLike,
    size: tuple[int, int],
    iou_threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The merged boxes, best first, and for each the input row that has its confidence and class.

    `tiles` has a row (left, top, right, bottom, scale) for each box. All is in pixels of the (width, height) scene.
    """
    boxes, tiles = canonical_boxes(boxes), np.asarray(tiles, np.float64).reshape(-1, 5)
    scores, groups = np.asarray(confidences, np.float64), np.asarray(classes, np.int64)
    seen = _Seen(boxes, scores, groups, tiles[:, :4], tiles[:, 4], np.arange(len(boxes)))
    seen = seen.take(np.isfinite(boxes).all(1) & np.isfinite(scores))
    seen = _without_beaten_pieces(seen, size, by_whole_only=True)
    seen = _without_beaten_pieces(_join_pieces(seen, size), size, by_whole_only=False)
    kept = polygon_nms(seen.boxes, seen.confidences, seen.groups, iou_threshold, len(seen.boxes))
    return seen.boxes[kept], seen.sources[kept]


def unsettled(boxes: np.ndarray, scales: np.ndarray, frontier: float) -> np.ndarray:
    """The boxes whose merging must wait for the tiles still to come, none of which lies above `frontier`.

    They are those near the frontier, and whatever touches one of them. The rest can be merged on their own.
    """
    bounds = upright_bounds(boxes_to_corners(boxes)) + np.outer(2 * SLACK / scales, (-1, -1, 1, 1))
    waiting = bounds[:, 3] + boxes[:, 2] / 2 > frontier  # a later box may reach out of its tile
    return ~_apart(build_grid(bounds), waiting)


@kernel
def _apart(grid: Grid, seeds: np.ndarray) -> np.ndarray:
    apart, found, stack = ~seeds, np.empty(len(seeds), np.int64), np.empty(len(seeds), np.int64)
    for seed in np.flatnonzero(seeds):
        stack[0], depth = seed, 1
        while depth:
            depth -= 1
            for other in found[: neighbours(grid, stack[depth], apart, found)]:
                apart[other], stack[depth] = False, other
                depth += 1
    return apart


def _seams_reached(seen: _Seen, bounds: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each side of each box's window, whether it is a seam that the box reaches, and where reaching begins."""
    slack = SLACK / seen.scales[:, None] + RELATIVE_SLACK * (bounds[:, 2:] - bounds[:, :2])
    low, high = seen.windows[:, :2], seen.windows[:, 2:]
    limits = np.hstack([low + slack, high - slack])
    reached = [(low > 0) & (bounds[:, :2] <= limits[:, :2]), (high < size) & (bounds[:, 2:] >= limits[:, 2:])]
    return np.hstack(reached), limits


def _without_beaten_pieces(seen: _Seen, size: tuple[int, int], by_whole_only: bool) -> _Seen:
    corners = boxes_to_corners(seen.boxes)
    bounds = upright_bounds(corners)
    reached, limits = _seams_reached(seen, bounds, size)
    is_piece = reached.any(1)
    if not is_piece.any():
        return seen
    rivals = ~is_piece | (not by_whole_only)
    return seen.take(~_beaten(seen, corners, build_grid(bounds), reached, limits, is_piece, rivals))


@kernel
def _beaten(
    seen: _Seen,
    corners: np.ndarray,
    grid: Grid,
    reached: np.ndarray,
    limits: np.ndarray,
    is_piece: np.ndarray,
    rivals: np.ndarray,
) -> np.ndarray:
    """The pieces for which another tile has a twin that goes on across the seam."""
    bounds, windows, confidences, groups = grid.bounds, seen.windows, seen.confidences, seen.groups
    beaten, found = np.zeros(len(corners), np.bool_), np.empty(len(corners), np.int64)
    scratch, outline = np.empty(SCRATCH_SHAPE), np.empty((4, 2))
    for piece in range(len(corners)):
        if not is_piece[piece]:
            continue
        _set_outline(outline, windows[piece, 0], windows[piece, 1], windows[piece, 2], windows[piece, 3])
        piece_area = area_within(corners[piece], outline, scratch)
        for twin in found[: neighbours(grid, piece, rivals, found)]:
            same_class = groups[twin] == groups[piece]
            if confidences[twin] < confidences[piece] * (DOUBT if same_class else 1):
                continue
            if bounds_overlap(bounds, piece, bounds, twin) <= SAME_OBJECT * piece_area:
                continue
            crosses, same_tile = False, True
            for side in range(4):
                past = bounds[twin, side] - limits[piece, side]
                crosses |= reached[piece, side] and (past <= 0 if side < 2 else past >= 0)
                same_tile &= windows[twin, side] == windows[piece, side]
            # Of two pieces only the larger can win, so that one of them stays.
            smallest = signed_area(corners[piece]) if is_piece[twin] else SAME_OBJECT * piece_area
            if same_tile or not crosses or signed_area(corners[twin]) <= smallest:
                continue
            shared = shared_area_within(corners[piece], corners[twin], outline, scratch)
            if shared <= SAME_OBJECT * piece_area:
                continue
            twin_area = area_within(corners[twin], outline, scratch)
            iou = shared / (piece_area + twin_area - shared)
            # On a sliver, an error of a pixel or two ruins the IoU.
            sliver = twin_area - shared < SLACK / seen.scales[piece] * seen.boxes[piece, 2]
            if (iou > SAME_OBJECT * 0.75 or sliver) if same_class else iou > SAME_OBJECT_OTHER_CLASS:
                beaten[piece] = True
                break
    return beaten


def _join_pieces(seen: _Seen, size: tuple[int, int]) -> _Seen:
    is_piece = _seams_reached(seen, upright_bounds(boxes_to_corners(seen.boxes)), size)[0].any(1)
    rows = np.flatnonzero(is_piece)
    pieces = seen.take(rows)
    corners = boxes_to_corners(pieces.boxes)
    bounds = upright_bounds(corners)
    grown = pieces.boxes + np.outer(2 * SLACK / pieces.scales, (0, 0, 1, 1, 0))
    grown_corners = boxes_to_corners(grown)
    links = _links(pieces, corners, grown_corners, build_grid(upright_bounds(grown_corners)))
    windows = list(map(tuple, pieces.windows.tolist()))
    kept = np.ones(len(seen.boxes), bool)
    for members in _objects(links, windows):
        best = rows[members[pieces.confidences[members].argmax()]]
        kept[rows[members]] = False
        kept[best] = True
        around = pieces.windows[members]
        needed = _needed(members, bounds, pieces)
        seen.boxes[best] = (
            pieces.boxes[needed[0]] if len(needed) == 1 else _box_around(pieces.boxes[needed], corners[needed])
        )
        seen.windows[best] = *around[:, :2].min(0), *around[:, 2:].max(0)
    return seen.take(kept)


@kernel
def _links(pieces: _Seen, corners: np.ndarray, grown: np.ndarray, grid: Grid) -> np.ndarray:
    """Rows of (IoU, piece, piece), for the pieces from two tiles of one scale that agree where the tiles overlap."""
    windows, confidences = pieces.windows, pieces.confidences
    later, found = np.ones(len(corners), np.bool_), np.empty(len(corners), np.int64)
    scratch, outline = np.empty(SCRATCH_SHAPE), np.empty((4, 2))
    links, count = np.empty((len(corners), 3)), 0
    for one in range(len(corners)):
        later[one] = False
        for other in found[: neighbours(grid, one, later, found)]:
            if pieces.groups[one] != pieces.groups[other] or pieces.scales[one] != pieces.scales[other]:
                continue
            if min(confidences[one], confidences[other]) < DOUBT * max(confidences[one], confidences[other]):
                continue
            left, top = max(windows[one, 0], windows[other, 0]), max(windows[one, 1], windows[other, 1])
            right, bottom = min(windows[one, 2], windows[other, 2]), min(windows[one, 3], windows[other, 3])
            same_tile = windows[one, 0] == windows[other, 0] and windows[one, 1] == windows[other, 1]
            if same_tile or left > right or top > bottom:
                continue
            # Tiles that barely overlap have nothing to compare, so their pieces are grown into each other.
            slack = SLACK / pieces.scales[one]
            thin = min(right - left, bottom - top) < 2 * slack
            shapes, reach = (grown, slack) if thin else (corners, 0.0)
            _set_outline(outline, left - reach, top - reach, right + reach, bottom + reach)
            shared = shared_area_within(shapes[one], shapes[other], outline, scratch)
            union = area_within(shapes[one], outline, scratch) + area_within(shapes[other], outline, scratch) - shared
            if shared > SAME_OBJECT * union > 0:
                if count == len(links):
                    links = np.concatenate((links, links))
                links[count, 0], links[count, 1], links[count, 2] = shared / union, one, other
                count += 1
    return links[:count]


def _objects(links: np.ndarray, windows: list[tuple[float, ...]]) -> list[np.ndarray]:
    """Follows the best links first. An object has one piece in a tile, so neighbours cannot chain together."""
    object_of: dict[int, dict[tuple[float, ...], int]] = {}
    for one, other in links[np.argsort(-links[:, 0], kind="stable"), 1:].astype(np.int64).tolist():
        first, second = (object_of.get(piece) or {windows[piece]: piece} for piece in (one, other))
        if first.keys().isdisjoint(second):
            first.update(second)
            object_of.update(dict.fromkeys(first.values(), first))
    return [np.array(list(pieces.values())) for pieces in {id(each): each for each in object_of.values()}.values()]


def _needed(members: np.ndarray, bounds: np.ndarray, pieces: _Seen) -> list[int]:
    """Leaves out a piece that the tile of a larger one saw in full: it could add only its own error."""
    needed: list[int] = []
    for piece in members[np.argsort(-pieces.boxes[members, 2] * pieces.boxes[members, 3], kind="stable")].tolist():
        own = pieces.windows[piece]
        low, high = np.maximum(bounds[piece, :2], own[:2]), np.minimum(bounds[piece, 2:], own[2:])
        if not any((low >= window[:2]).all() and (high <= window[2:]).all() for window in pieces.windows[needed]):
            needed.append(piece)
    return needed


def _box_around(boxes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    turns = np.exp(4j * boxes[:, 4])  # equal for angles a quarter turn apart
    consensus = turns @ (boxes[:, 2] * (boxes[:, 2] - 0.9 * boxes[:, 3]))  # long pieces know the direction best
    # An askew piece follows the seams more than the object, so the middles of its edges stand in for its corners.
    askew = np.abs(np.angle(turns * consensus.conjugate())) > 4 * ASKEW
    points = np.where(askew[:, None, None], (corners + np.roll(corners, 1, axis=1)) / 2, corners).reshape(-1, 2)
    origin = points[0]  # OpenCV works in float32
    centre, sides, degrees = cv2.minAreaRect((points - origin).astype(np.float32))
    return canonical_boxes([[*(origin + centre), *sides, np.radians(degrees)]])[0]


@kernel
def _set_outline(outline: np.ndarray, left: float, top: float, right: float, bottom: float) -> None:
    outline[0, 0], outline[1, 0], outline[2, 0], outline[3, 0] = left, right, right, left
    outline[0, 1], outline[1, 1], outline[2, 1], outline[3, 1] = top, top, bottom, bottom
