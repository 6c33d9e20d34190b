"""How many vehicles each tracker counts on a synthetic flight: `python benchmarks/tracking.py DEMO_WEIGHTS`."""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from flight import RATE, Flight

from remotedet import RemoteDet
from remotedet.data.video.footage import Moment
from remotedet.engine.inference import Detections, detect
from remotedet.engine.video.tracking import Tracker
from remotedet.options import TrackOptions

FRAMES, NEAR = 300, 10
RULE = TrackOptions()
Frames = list[tuple[int, Detections]]
Tracked = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]  # centres, ids and confidences, a frame at a time


def ours(name: str, frames: Frames) -> Tracked:
    tracker = Tracker(("car", "truck"), TrackOptions(tracker=name))
    for frame, found in frames:
        kept, ids = tracker.update(found, Moment("", frame, frame / RATE, {}))
        yield kept.boxes[:, :2], ids, kept.confidences


def stock(name: str, frames: Frames) -> Tracked:
    """Ultralytics' tracker with its own settings, on the same detections."""
    from ultralytics.engine.results import OBB
    from ultralytics.trackers.track import TRACKER_MAP
    from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

    tracker = TRACKER_MAP[name](IterableSimpleNamespace(**YAML.load(ROOT / f"cfg/trackers/{name}.yaml")))
    for _, found in frames:
        picture, rows = found.frame.originals["rgb"], np.column_stack([found.boxes, found.confidences, found.classes])
        tracked = tracker.update(OBB(rows, picture.shape[:2]), picture).reshape(-1, 9)
        yield tracked[:, :2], tracked[:, 5], tracked[:, 6]


def score(flight: Flight, frames: Frames, tracked: Tracked) -> str:
    started = time.process_time()
    outputs = list(tracked)
    milliseconds = (time.process_time() - started) * 1000 / len(frames)
    in_view, followed, confidences = 0, defaultdict(list), defaultdict(list)
    for (frame, _), output in zip(frames, outputs, strict=True):
        truth = flight.truth(frame)[0]
        in_view += ((truth > 0) & (truth < flight.size)).all(1)
        for centre, number, confidence in zip(*output, strict=True):
            confidences[number].append(confidence)
            distances = np.linalg.norm(truth - centre, axis=1)
            followed[number].append(distances.argmin() if distances.min() < NEAR else -1)
    counted = [
        np.bincount(np.add(seen, 1)).argmax() - 1
        for number, seen in followed.items()
        if len(seen) >= RULE.min_frames and np.mean(confidences[number]) >= RULE.track_conf
    ]
    real = [vehicle for vehicle in counted if vehicle >= 0]
    swapped = sum(len(set(seen) - {-1}) > 1 for seen in followed.values())
    figures = [
        np.sum(in_view >= RULE.min_frames),
        len(followed),
        len(counted),
        len(real) - len(set(real)),
        len(counted) - len(real),
        swapped,
    ]
    return " | ".join(map(str, figures)) + f" | {milliseconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    flight, options = Flight(seed=arguments.seed), TrackOptions(imgsz=(320, 320))
    pairs = [dict(zip(("rgb", "tir"), flight.pictures(frame), strict=True)) for frame in range(FRAMES)]
    runtime, noise = RemoteDet(arguments.weights)._runtime_on(options), np.random.default_rng(0)
    dark = [pair | {"rgb": pair["rgb"] // 32 + noise.integers(0, 8, pair["rgb"].shape, np.uint8)} for pair in pairs]
    columns = "Light | Frames a second | Tracker | Vehicles | Ids | Counted | Twice | False | Jumps | CPU ms a frame"
    print(f"| {columns} |\n" + "|---" * 10 + "|")
    trackers = (ours, "botsort", "`botsort`"), (ours, "bytetrack", "`bytetrack`"), (stock, "botsort", "Ultralytics'")
    for light, footage in (("Day", pairs), ("Night", dark)):
        frames = list(enumerate(detect(runtime, footage, options)))
        for stride, (run, name, label) in itertools.product((1, 3), trackers):
            figures = score(flight, frames[::stride], run(name, frames[::stride]))
            print(f"| {light} | {RATE // stride} | {label} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
