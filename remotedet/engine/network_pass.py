"""One frame or tile through the network: resizing, the forward pass and NMS."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from remotedet.data.frames import Frame
from remotedet.data.letterbox import pad, resize
from remotedet.data.lost_sensor import with_all_sensors
from remotedet.data.tiling import Tile, Tiling
from remotedet.engine.runtime import Runtime
from remotedet.geometry import canonical_boxes, polygon_nms
from remotedet.options import DetectOptions


@dataclass
class Prepared:
    """A frame or a tile, as the network takes it."""

    pixels: np.ndarray
    gains: np.ndarray
    size: tuple[int, int]  # before resizing
    milliseconds: dict[str, float]
    candidates: np.ndarray = field(init=False)


def prepare_frame(runtime: Runtime, imgsz: tuple[int, int], frame: Frame) -> Prepared:
    started = time.perf_counter()
    pixels, gains = frame.fitted(imgsz)
    return Prepared(_as_input(runtime, pixels), gains, frame.size, {"preprocess": since(started)})


def prepare_tile(runtime: Runtime, tiling: Tiling, read: Callable[[Tile], np.ndarray], tile: Tile) -> Prepared:
    started = time.perf_counter()
    pixels, gains = resize(read(tile), tiling.input_size(tile))
    return Prepared(_as_input(runtime, pixels), gains, tile.size, {"preprocess": since(started)})


def _as_input(runtime: Runtime, pixels: np.ndarray) -> np.ndarray:
    return pad(with_all_sensors(pixels, runtime.card.modalities), runtime.stride, runtime.shape)


def run_network(runtime: Runtime, batch: list[Prepared], min_confidence: float) -> None:
    # The scan is global, so padding a frame to another's shape would change its detections.
    by_shape = defaultdict(list)
    for item in batch:
        by_shape[item.pixels.shape].append(item)
    for group in by_shape.values():
        started = time.perf_counter()
        for item, rows in zip(group, runtime.candidates([item.pixels for item in group], min_confidence), strict=True):
            item.candidates, item.milliseconds["inference"] = rows, since(started) / len(group)


def suppress(item: Prepared, options: DetectOptions, wanted: Sequence[int] | None) -> np.ndarray:
    started = time.perf_counter()
    rows = item.candidates
    rows[:, :2] /= item.gains
    rows[:, 2:4] /= item.gains.mean()
    # Padding holds no objects.
    rows = rows[(rows[:, :2] < item.size).all(1) & np.isfinite(rows).all(1)]
    if wanted is not None:
        rows = rows[np.isin(rows[:, 6], wanted)]
    rows[:, :5] = canonical_boxes(rows[:, :5])
    kept = polygon_nms(rows[:, :5], rows[:, 5], rivals(rows, options), options.iou, options.max_det)
    item.milliseconds["postprocess"] = since(started)
    return rows[kept]


def rivals(rows: np.ndarray, options: DetectOptions) -> np.ndarray:
    """Equal for the boxes that may suppress each other."""
    return np.zeros(len(rows)) if options.agnostic_nms else rows[:, 6]


def since(started: float) -> float:
    return (time.perf_counter() - started) * 1000
