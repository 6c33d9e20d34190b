"""What is known of each tracked object, and how many there are of each class."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from remotedet.data.video.footage import Moment
from remotedet.engine.run_folder import replacing
from remotedet.engine.tables import as_text
from remotedet.options import TrackOptions

TRACK_COLUMNS = ["track_id", "class", "counted", "confidence", "frames"]
TRACK_COLUMNS += ["first_frame", "last_frame", "first_time", "last_time"]


@dataclass
class Track:
    id: int
    votes: np.ndarray  # the confidences of its boxes, summed by class
    first: tuple[int, float]  # frame and time
    last: tuple[int, float]
    frames: int = 0
    kind: int = 0  # the class with the most votes
    counted: bool = False

    @property
    def confidence(self) -> float:
        return float(self.votes.sum()) / self.frames


class Tally:
    """A track counts once, under the class that leads its vote. A change of class moves it, and adds nothing."""

    def __init__(self, names: Sequence[str], options: TrackOptions) -> None:
        self.names, self._options = names, options
        self.wanted = range(len(names)) if options.classes is None else sorted(set(options.classes))
        self._tracks: dict[int, Track] = {}
        self._counts = [0] * len(names)

    @property
    def counts(self) -> dict[str, int]:
        return {self.names[kind]: self._counts[kind] for kind in self.wanted}

    def add(self, key: int, kind: int, confidence: float, moment: Moment) -> Track:
        """One box of the tracker's track `key`. Ids have no gaps, though its keys do."""
        now = moment.frame, moment.time
        if key not in self._tracks:
            self._tracks[key] = Track(len(self._tracks) + 1, np.zeros(len(self.names)), now, now)
        track = self._tracks[key]
        self._counts[track.kind] -= track.counted
        track.votes[kind] += confidence
        track.frames, track.last, track.kind = track.frames + 1, now, int(track.votes.argmax())
        # Over many frames, clutter passes any threshold now and then. Its mean does not.
        track.counted = track.frames >= self._options.min_frames and track.confidence >= self._options.track_conf
        self._counts[track.kind] += track.counted
        return track

    def save(self, folder: Path) -> None:
        cells = [as_text(name) for name in self.names]
        counts = [[cells[kind], self._counts[kind]] for kind in self.wanted]
        _write_table(folder / "counts.csv", ["class", "count"], counts)
        tracks = [
            [
                *(track.id, cells[track.kind], int(track.counted), round(track.confidence, 3), track.frames),
                *(track.first[0], track.last[0], round(track.first[1], 3), round(track.last[1], 3)),
            ]
            for track in self._tracks.values()
            if track.kind in self.wanted
        ]
        _write_table(folder / "tracks.csv", TRACK_COLUMNS, tracks)


def _write_table(path: Path, columns: list[str], rows: list[list]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *rows])
    with replacing(path) as file:
        file.write(text.getvalue().encode())
