"""What predict and track write for each frame of a video, as it comes."""

import time
from collections.abc import Sequence

import cv2
import numpy as np

from remotedet.data.video.footage import Footage, Moment, VideoFootage
from remotedet.engine.inference import Detections
from remotedet.engine.label_files import LabelFiles
from remotedet.engine.pictures import side_by_side
from remotedet.engine.run_folder import create_run_folder
from remotedet.engine.tables import DotaFiles, PredictionTable
from remotedet.engine.video.counting import Tally
from remotedet.engine.video.saved_frames import SavedFrames
from remotedet.engine.video.writer import VideoWriter
from remotedet.options import PredictOptions

MAX_PANEL_SIDE = 1920  # two side by side are as wide as players decode
COUNT_INTERVAL = 5  # seconds between saves of the counts, which is what a kill can lose of them


class VideoFiles:
    def __init__(self, names: Sequence[str], footage: Footage, options: PredictOptions, tally: Tally | None) -> None:
        self._names, self._tally, self._counted_at = names, tally, time.monotonic()
        self.folder = create_run_folder("track" if tally else "predict", options)
        more_columns = ["frame", "time", "track_id"] if tally else ["frame", "time"]
        self._table = PredictionTable(self.folder / "predictions.csv", names, more_columns)
        self._dota = DotaFiles(self.folder / "dota", names) if options.save_dota else None
        self._labels = self._frames = None
        if options.save_txt or options.save_dota:
            if isinstance(footage, VideoFootage):
                self._frames = SavedFrames(self.folder, footage.source_names, footage.stem)
            self._labels = LabelFiles(self.folder, names, options, self._frames)
        self._video = VideoWriter(self.folder / f"{footage.stem}.mp4", footage.rate) if options.save else None

    def add(self, moment: Moment, found: Detections, ids: np.ndarray | None) -> None:
        when = [[value] * len(found.boxes) for value in (moment.frame, round(moment.time, 3))]
        self._table.add(moment.image, found, *when, *([] if ids is None else [ids.tolist()]))
        if self._labels:
            stem = self._labels.add(self._frames.save(moment) if self._frames else moment.image, found)
            if self._dota:
                self._dota.add(stem, found)
        if self._video:
            self._video.add(self._picture(found, ids), moment.time)
        if self._tally and time.monotonic() - self._counted_at > COUNT_INTERVAL:
            self._tally.save(self.folder)
            self._counted_at = time.monotonic()

    def close(self) -> None:
        try:
            if self._tally:
                self._tally.save(self.folder)
        finally:
            if self._video:
                self._video.close()

    def _picture(self, found: Detections, ids: np.ndarray | None) -> np.ndarray:
        panels = list(found.frame.originals.values())
        zoom = min(MAX_PANEL_SIDE / max(panels[0].shape[:2]), 1)
        if zoom < 1:
            panels = [cv2.resize(panel, None, fx=zoom, fy=zoom) for panel in panels]
        details = [f"{confidence:.2f}" for confidence in found.confidences] if ids is None else [f"#{n}" for n in ids]
        captions = [f"{self._names[kind]} {detail}" for kind, detail in zip(found.classes, details, strict=True)]
        return side_by_side(panels, found.boxes * [zoom, zoom, zoom, zoom, 1], found.classes, captions)
