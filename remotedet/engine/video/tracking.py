"""Gives detections the ids of Ultralytics' trackers."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from ultralytics.engine.results import OBB
from ultralytics.utils import ROOT, YAML

from remotedet.data.video.footage import Moment
from remotedet.engine.inference import Detections
from remotedet.engine.video.camera_motion import CameraMotion
from remotedet.engine.video.counting import Tally
from remotedet.extras import require_extra
from remotedet.options import TrackOptions


class Tracker:
    def __init__(self, names: Sequence[str], options: TrackOptions) -> None:
        require_extra("lap", "video")  # Ultralytics would try to install it
        from ultralytics.trackers import BOTSORT, BYTETracker

        stock = YAML.load(ROOT / f"cfg/trackers/{options.tracker}.yaml")
        ours = {
            "track_high_thresh": options.track_conf,
            "new_track_thresh": options.track_conf,
            "track_low_thresh": 0,  # conf= has been applied
            # Weighing a match by its confidence keeps ids apart, but lets no box under 0.3 start a track.
            "fuse_score": options.track_conf >= stock["new_track_thresh"],
        }
        self._tracker = (BOTSORT if options.tracker == "botsort" else BYTETracker)(SimpleNamespace(**stock | ours))
        self._camera = CameraMotion() if options.tracker == "botsort" else None
        self._max_gap = options.max_gap
        self._start: float | None = None
        self._confident = self._followed = 0  # boxes that could start a track, and those of them that are in one
        self.tally = Tally(names, options)

    def update(self, found: Detections, moment: Moment) -> tuple[Detections, np.ndarray]:
        """The detections that belong to a track, each with its track's class, and their ids."""
        tracker = self._tracker
        if self._start is None:
            self._start = moment.time
        elif moment.time > self._start:  # the pace of a live stream is not known beforehand
            tracker.max_frames_lost = round(self._max_gap * tracker.frame_id / (moment.time - self._start))
        if self._camera:
            motion = self._camera.since_last(found.frame, found.boxes)
            tracker.gmc = SimpleNamespace(method="given", apply=lambda *_: motion)
        rows = np.column_stack([found.boxes, found.confidences, found.classes])
        tracked = tracker.update(OBB(rows, found.frame.size[::-1]), found.frame.pixels).reshape(-1, 9)
        self._confident += int((found.confidences >= tracker.args.new_track_thresh).sum())
        self._followed += int((tracked[:, 6] >= tracker.args.new_track_thresh).sum())
        places, ids, kinds = [], [], []
        # The boxes stay the detector's: the tracker's smoothed ones trail behind a vehicle that turns.
        for place, key in sorted(tracked[:, [8, 5]].astype(np.int64).tolist()):
            track = self.tally.add(key, found.classes[place], found.confidences[place], moment)
            if track.kind in self.tally.wanted:
                places.append(place)
                ids.append(track.id)
                kinds.append(track.kind)
        kept = replace(
            found, boxes=found.boxes[places], confidences=found.confidences[places], classes=np.array(kinds, np.int64)
        )
        return kept, np.array(ids, np.int64)

    def warnings(self) -> list[str]:
        if 2 * self._followed >= self._confident:
            return []
        return [
            f"Only {self._followed:,} of {self._confident:,} boxes could be followed from frame to frame, so the "
            "counts are too low. The frames may be too far apart, as photographs are, or with a large vid_stride."
        ]
