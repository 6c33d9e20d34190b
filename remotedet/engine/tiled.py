"""Detects in a scene tile by tile, wherever its pixels come from."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence

import numpy as np

from remotedet.data.tiling import Tile, Tiling
from remotedet.engine.loading import load_batches
from remotedet.engine.network_pass import Prepared, prepare_tile, rivals, run_network, since, suppress
from remotedet.engine.runtime import Runtime
from remotedet.geometry.merge import merge_tiles, unsettled
from remotedet.options import DetectOptions


class TileMerger:
    """Takes the detections of a (width, height) scene's tiles, and hands out the merged ones."""

    def __init__(self, size: tuple[int, int], options: DetectOptions) -> None:
        self.size, self.options = size, options
        self.milliseconds: dict[str, float] = defaultdict(float)
        self._found = [np.empty((0, 12))]  # a row is a detection, then its tile

    def add(self, tile: Tile, rows: np.ndarray, milliseconds: dict[str, float]) -> None:
        """`rows` are in the tile's pixels."""
        if len(rows):
            self._found.append(np.column_stack([rows[:, :2] + tile[:2], rows[:, 2:], np.tile(tile, (len(rows), 1))]))
        for stage, spent in milliseconds.items():
            self.milliseconds[stage] += spent

    def take(self, frontier: float | None = None) -> np.ndarray:
        """The rows that no tile from `frontier` down can change, or all that are left. Each is handed out once."""
        started, found = time.perf_counter(), np.concatenate(self._found)
        waiting = np.zeros(len(found), bool) if frontier is None else unsettled(found[:, :5], found[:, 11], frontier)
        self._found, rows = [found[waiting]], found[~waiting]
        groups = rivals(rows, self.options)
        boxes, sources = merge_tiles(rows[:, :5], rows[:, 5], groups, rows[:, 7:], self.size, self.options.iou)
        self.milliseconds["postprocess"] += since(started)
        return np.column_stack([boxes, rows[sources, 5:7]])


def run_tiles(
    runtime: Runtime, load: Callable[[Tile], Prepared | None], tiles: Sequence[Tile], options: DetectOptions
) -> Generator[Prepared | None, None, None]:
    """Each tile with its candidates. `load` gives None for one with nothing in it, and runs on several threads."""
    for batch in load_batches(load, tiles, options.batch, options.workers, runtime.hardware.device):
        run_network(runtime, [item for item in batch if item], options.conf)
        yield from batch


def detect_tiled(
    runtime: Runtime,
    read: Callable[[Tile], np.ndarray],
    size: tuple[int, int],
    tiling: Tiling,
    options: DetectOptions,
    classes: Sequence[int] | None = None,
) -> tuple[np.ndarray, dict[str, float]]:
    """A scene's rows of (cx, cy, w, h, angle, confidence, class), and the milliseconds that each stage took.

    `read` gives a window's (H, W, C) uint8 pixels, and may be called from several threads.
    """
    tiles, merger = tiling.tiles(size), TileMerger(size, options)
    items = run_tiles(runtime, lambda tile: prepare_tile(runtime, tiling, read, tile), tiles, options)
    for tile, item in zip(tiles, items, strict=True):
        if item:
            merger.add(tile, suppress(item, options, classes), item.milliseconds)
    return merger.take(), dict(merger.milliseconds)
