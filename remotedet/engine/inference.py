"""From files or arrays to detections in the files' own pixels. Validation and prediction share all of it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from remotedet.data.frames import Frame, read_frame
from remotedet.data.images import UnreadableImageError
from remotedet.data.letterbox import fit, pad
from remotedet.engine.loading import load_batches
from remotedet.engine.runtime import Runtime
from remotedet.geometry import canonical_boxes, polygon_nms
from remotedet.options import DetectOptions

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
    frame: Frame
    pixels: np.ndarray
    gains: np.ndarray
    milliseconds: dict[str, float]
    candidates: np.ndarray = field(init=False)


def prepare(runtime: Runtime, imgsz: tuple[int, int], border: int, pair: Pair) -> Prepared | UnreadableImageError:
    started = time.perf_counter()
    try:
        frame = read_frame(pair, border or runtime.card.border)
    except UnreadableImageError as error:
        return error
    pixels, gains = fit(frame.pixels, imgsz)
    return Prepared(frame, pad(pixels, runtime.stride, runtime.shape), gains, {"preprocess": _since(started)})


def detect(
    runtime: Runtime,
    pairs: Sequence[Pair],
    options: DetectOptions,
    border: int = 0,
    classes: Sequence[int] | None = None,
) -> Iterator[Detections | UnreadableImageError]:
    """One outcome a pair, in order. `border` takes the place of the model's own."""
    imgsz = runtime.image_bound(options.imgsz)
    load = partial(prepare, runtime, imgsz, border)
    for batch in load_batches(load, pairs, options.batch, options.workers, runtime.hardware.device):
        # The scan is global, so padding a frame to another's shape would change its detections.
        by_shape = defaultdict(list)
        for item in batch:
            if isinstance(item, Prepared):
                by_shape[item.pixels.shape].append(item)
        for group in by_shape.values():
            started = time.perf_counter()
            for item, rows in zip(
                group, runtime.candidates([item.pixels for item in group], options.conf), strict=True
            ):
                item.candidates, item.milliseconds["inference"] = rows, _since(started) / len(group)
        yield from (_suppress(item, options, classes) if isinstance(item, Prepared) else item for item in batch)


def _suppress(item: Prepared, options: DetectOptions, wanted: Sequence[int] | None) -> Detections:
    started = time.perf_counter()
    rows = item.candidates
    rows[:, :2] /= item.gains
    rows[:, 2:4] /= item.gains.mean()
    # Padding holds no objects.
    rows = rows[(rows[:, :2] < item.frame.pixels.shape[1::-1]).all(1) & np.isfinite(rows).all(1)]
    if wanted is not None:
        rows = rows[np.isin(rows[:, 6], wanted)]
    rows[:, :2] += item.frame.offset
    boxes, confidences, classes = canonical_boxes(rows[:, :5]), rows[:, 5], rows[:, 6].astype(np.int64)
    groups = np.zeros_like(classes) if options.agnostic_nms else classes
    kept = polygon_nms(boxes, confidences, groups, options.iou, options.max_det)
    milliseconds = item.milliseconds | {"postprocess": _since(started)}
    return Detections(item.frame, boxes[kept], confidences[kept], classes[kept], milliseconds)


def _since(started: float) -> float:
    return (time.perf_counter() - started) * 1000
