"""From files or arrays to detections in the files' own pixels. Validation and prediction share all of it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from remotedet.data.frames import Frame, read_frame
from remotedet.data.images import UnreadableImageError
from remotedet.data.letterbox import fit, pad, resize
from remotedet.data.tiling import Tile, Tiling
from remotedet.engine.loading import load_batches
from remotedet.engine.runtime import Runtime
from remotedet.geometry import canonical_boxes, merge_tiles, polygon_nms
from remotedet.options import DetectOptions

SCENE_READERS = 2  # a decoded scene can take a gigabyte

Pair = dict[str, Path | np.ndarray]


@dataclass
class Detections:
    """One image's objects, most confident first."""

    frame: Frame
    boxes: np.ndarray  # (N, 5)
    confidences: np.ndarray
    classes: np.ndarray
    milliseconds: dict[str, float]


@dataclass
class Prepared:
    """A frame or a tile, as the network takes it."""

    pixels: np.ndarray
    gains: np.ndarray
    size: tuple[int, int]  # before resizing
    milliseconds: dict[str, float]
    candidates: np.ndarray = field(init=False)


def read_pair(runtime: Runtime, border: int, pair: Pair) -> Frame | UnreadableImageError:
    """`border` takes the place of the model's own."""
    try:
        return read_frame(pair, border or runtime.card.border)
    except UnreadableImageError as error:
        return error


def prepare_frame(runtime: Runtime, imgsz: tuple[int, int], frame: Frame) -> Prepared:
    started = time.perf_counter()
    pixels, gains = fit(frame.pixels, imgsz)
    return Prepared(pad(pixels, runtime.stride, runtime.shape), gains, frame.size, {"preprocess": _since(started)})


def prepare_tile(runtime: Runtime, tiling: Tiling, read: Callable[[Tile], np.ndarray], tile: Tile) -> Prepared:
    started = time.perf_counter()
    pixels, gains = resize(read(tile), tiling.input_size(tile))
    return Prepared(pad(pixels, runtime.stride, runtime.shape), gains, tile.size, {"preprocess": _since(started)})


def detect(
    runtime: Runtime,
    pairs: Sequence[Pair],
    options: DetectOptions,
    border: int = 0,
    classes: Sequence[int] | None = None,
) -> Iterator[Detections | UnreadableImageError]:
    """One outcome a pair, in order. The options are checked at once."""
    read = partial(read_pair, runtime, border)
    if tiling := runtime.tiling(options):
        return _detect_scenes(runtime, read, pairs, tiling, options, classes)
    return _detect_frames(runtime, read, pairs, runtime.image_bound(options.imgsz), options, classes)


def _detect_frames(
    runtime: Runtime,
    read: Callable[[Pair], Frame | UnreadableImageError],
    pairs: Sequence[Pair],
    imgsz: tuple[int, int],
    options: DetectOptions,
    classes: Sequence[int] | None,
) -> Iterator[Detections | UnreadableImageError]:
    def load(pair: Pair) -> tuple[Frame, Prepared] | UnreadableImageError:
        started, frame = time.perf_counter(), read(pair)
        if not isinstance(frame, Frame):
            return frame
        item = prepare_frame(runtime, imgsz, frame)
        item.milliseconds["preprocess"] = _since(started)  # with the reading
        return frame, item

    for batch in load_batches(load, pairs, options.batch, options.workers, runtime.hardware.device):
        _run_network(runtime, [loaded[1] for loaded in batch if isinstance(loaded, tuple)], options.conf)
        for loaded in batch:
            if isinstance(loaded, tuple):
                frame, item = loaded
                yield _as_detections(frame, _suppress(item, options, classes), item.milliseconds)
            else:
                yield loaded


def _detect_scenes(
    runtime: Runtime,
    read: Callable[[Pair], Frame | UnreadableImageError],
    pairs: Sequence[Pair],
    tiling: Tiling,
    options: DetectOptions,
    classes: Sequence[int] | None,
) -> Iterator[Detections | UnreadableImageError]:
    def load(pair: Pair) -> tuple[Frame | UnreadableImageError, float]:
        started = time.perf_counter()
        return read(pair), _since(started)

    workers = min(options.workers, SCENE_READERS)
    for ((frame, reading),) in load_batches(load, pairs, 1, workers, runtime.hardware.device):
        if isinstance(frame, Frame):
            crop = partial(Tile.crop, scene=frame.pixels)
            rows, milliseconds = detect_tiled(runtime, crop, frame.size, tiling, options, classes)
            milliseconds["preprocess"] += reading
            yield _as_detections(frame, rows, milliseconds)
        else:
            yield frame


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
        _run_network(runtime, batch, options.conf)
        for item in batch:
            found.append(_suppress(item, options, classes))
            for stage, spent in item.milliseconds.items():
                milliseconds[stage] += spent
    started = time.perf_counter()
    rows, places = np.concatenate(found), np.repeat(tiles, list(map(len, found)), axis=0)
    rows[:, :2] += places[:, :2]
    boxes, sources = merge_tiles(rows[:, :5], rows[:, 5], _rivals(rows, options), places, size, options.iou)
    milliseconds["postprocess"] += _since(started)
    return np.column_stack([boxes, rows[sources, 5:]]), dict(milliseconds)


def _run_network(runtime: Runtime, batch: list[Prepared], min_confidence: float) -> None:
    # The scan is global, so padding a frame to another's shape would change its detections.
    by_shape = defaultdict(list)
    for item in batch:
        by_shape[item.pixels.shape].append(item)
    for group in by_shape.values():
        started = time.perf_counter()
        for item, rows in zip(group, runtime.candidates([item.pixels for item in group], min_confidence), strict=True):
            item.candidates, item.milliseconds["inference"] = rows, _since(started) / len(group)


def _suppress(item: Prepared, options: DetectOptions, wanted: Sequence[int] | None) -> np.ndarray:
    started = time.perf_counter()
    rows = item.candidates
    rows[:, :2] /= item.gains
    rows[:, 2:4] /= item.gains.mean()
    # Padding holds no objects.
    rows = rows[(rows[:, :2] < item.size).all(1) & np.isfinite(rows).all(1)]
    if wanted is not None:
        rows = rows[np.isin(rows[:, 6], wanted)]
    rows[:, :5] = canonical_boxes(rows[:, :5])
    kept = polygon_nms(rows[:, :5], rows[:, 5], _rivals(rows, options), options.iou, options.max_det)
    item.milliseconds["postprocess"] = _since(started)
    return rows[kept]


def _rivals(rows: np.ndarray, options: DetectOptions) -> np.ndarray:
    """Equal for the boxes that may suppress each other."""
    return np.zeros(len(rows)) if options.agnostic_nms else rows[:, 6]


def _as_detections(frame: Frame, rows: np.ndarray, milliseconds: dict[str, float]) -> Detections:
    rows[:, :2] += frame.offset
    return Detections(frame, rows[:, :5], rows[:, 5], rows[:, 6].astype(np.int64), milliseconds)


def _since(started: float) -> float:
    return (time.perf_counter() - started) * 1000
