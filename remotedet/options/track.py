"""The options of track."""

from dataclasses import dataclass
from typing import Any

from remotedet.options.detect import PredictOptions
from remotedet.options.parsers import count, flag, number, one_of, option, share


def tracker_name(value: Any) -> str:
    return one_of("botsort", "bytetrack")(str(value).removesuffix(".yaml"))  # Ultralytics' spelling


@dataclass(frozen=True)
class TrackOptions(PredictOptions):
    conf: float = option(0.1, share, "lowest confidence that carries a track on")
    agnostic_nms: bool = option(True, flag, "let boxes of different classes suppress each other")
    tracker: str = option("botsort", tracker_name, "botsort follows the camera's motion; bytetrack is for a fixed one")
    track_conf: float = option(0.25, share, "confidence that starts a track, and that it must average to be counted")
    max_gap: float = option(2.0, number(float, 0, 600), "seconds for which a hidden object keeps its id")
    min_frames: int = option(3, count, "frames in which an object must be tracked to be counted")
    fps: float = option(30.0, number(float, 0.01, 1000), "frames a second of a folder of frames")
