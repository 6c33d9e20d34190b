"""From files or arrays to detections in the files' own pixels. Validation and prediction share all of it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from remotedet.data.frames import Frame, read_frame
from remotedet.data.images import UnreadableImageError
from remotedet.data.lost_sensor import lose_dead_sensors, lose_sensor
from remotedet.data.registration.drift import realign
from remotedet.data.registration.rig import Rig, load_rig
from remotedet.data.tiling import Tile, Tiling
from remotedet.engine.loading import load_batches
from remotedet.engine.network_pass import Prepared, prepare_frame, run_network, since, suppress
from remotedet.engine.runtime import Runtime
from remotedet.engine.tiled import detect_tiled
from remotedet.engine.trained_rig import refuse_forgotten_rig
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


def read_pair(
    runtime: Runtime,
    border: int,
    pair: Pair,
    drop: str | None = None,
    rig: Rig | None = None,
    imgsz: tuple[int, int] | None = None,
    realigned: bool | None = None,
) -> Frame | UnreadableImageError:
    """`border` and `realigned` take the place of the model's own. The sensor that `drop` names is treated as lost."""
    try:
        frame = read_frame(pair, border or runtime.card.border, rig, imgsz).only(runtime.card.modalities)
    except UnreadableImageError as error:
        return error
    if rig is None:
        refuse_forgotten_rig(runtime.card, frame.originals)
    if runtime.card.modality_dropout:
        lose_dead_sensors(frame.pixels)
    if drop in pair:
        lose_sensor(frame.pixels, str(drop))
    elif runtime.card.realigns(realigned):
        realign(frame.pixels, runtime.card.follow)
    return frame


def detect(
    runtime: Runtime,
    pairs: Sequence[Pair],
    options: DetectOptions,
    border: int = 0,
    classes: Sequence[int] | None = None,
    drop: str | None = None,
    rig: Rig | None = None,
) -> Iterator[Detections | UnreadableImageError]:
    """One outcome a pair, in order. The options are checked at once. `rig` takes the place of their `align`."""
    read = partial(read_pair, runtime, border, drop=drop, rig=rig or load_rig(options.align), realigned=options.realign)
    if tiling := runtime.tiling(options):
        return _detect_scenes(runtime, read, pairs, tiling, options, classes)
    imgsz = runtime.image_bound(options.imgsz)
    return _detect_frames(runtime, partial(read, imgsz=imgsz), pairs, imgsz, options, classes)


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
        item.milliseconds["preprocess"] = since(started)  # with the reading
        return frame, item

    for batch in load_batches(load, pairs, options.batch, options.workers, runtime.hardware.device):
        run_network(runtime, [loaded[1] for loaded in batch if isinstance(loaded, tuple)], options.conf)
        for loaded in batch:
            if isinstance(loaded, tuple):
                frame, item = loaded
                yield _as_detections(frame, suppress(item, options, classes), item.milliseconds)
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
        return read(pair), since(started)

    workers = min(options.workers, SCENE_READERS)
    for ((frame, reading),) in load_batches(load, pairs, 1, workers, runtime.hardware.device):
        if isinstance(frame, Frame):
            crop = partial(Tile.crop, scene=frame.pixels)
            rows, milliseconds = detect_tiled(runtime, crop, frame.size, tiling, options, classes)
            milliseconds["preprocess"] += reading
            yield _as_detections(frame, rows, milliseconds)
        else:
            yield frame


def _as_detections(frame: Frame, rows: np.ndarray, milliseconds: dict[str, float]) -> Detections:
    rows[:, :2] += frame.origin
    if frame.view:
        rows = rows[frame.view.holds(rows[:, :2])]
    return Detections(frame, rows[:, :5], rows[:, 5], rows[:, 6].astype(np.int64), milliseconds)
