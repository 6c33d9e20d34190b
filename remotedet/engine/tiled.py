"""Detects in a scene tile by tile, wherever its pixels come from."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from remotedet.data.tiling import Tile, Tiling
from remotedet.engine.loading import load_batches
from remotedet.engine.network_pass import prepare_tile, rivals, run_network, since, suppress
from remotedet.engine.runtime import Runtime
from remotedet.geometry import merge_tiles
from remotedet.options import DetectOptions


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
    tiles, found = tiling.tiles(size), []
    milliseconds: dict[str, float] = defaultdict(float)
    load = partial(prepare_tile, runtime, tiling, read)
    for batch in load_batches(load, tiles, options.batch, options.workers, runtime.hardware.device):
        run_network(runtime, batch, options.conf)
        for item in batch:
            found.append(suppress(item, options, classes))
            for stage, spent in item.milliseconds.items():
                milliseconds[stage] += spent
    started = time.perf_counter()
    rows, places = np.concatenate(found), np.repeat(tiles, list(map(len, found)), axis=0)
    rows[:, :2] += places[:, :2]
    boxes, sources = merge_tiles(rows[:, :5], rows[:, 5], rivals(rows, options), places, size, options.iou)
    milliseconds["postprocess"] += since(started)
    return np.column_stack([boxes, rows[sources, 5:]]), dict(milliseconds)
