"""Videos, streams or a folder of frames as one run of pairs in order of time."""

import itertools
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from remotedet.data.listing import name_some
from remotedet.data.pairing import image_name, pair_sources
from remotedet.data.video.live_feed import LiveFeed
from remotedet.data.video.palette import VideoPalette
from remotedet.data.video.reader import Reader, Shot, open_reader
from remotedet.data.video.source import is_video_source, url_scheme
from remotedet.data.video.time_pairing import pair_by_time
from remotedet.errors import UserError

MIN_TOLERANCE, LIVE_TOLERANCE = 0.025, 0.1  # seconds between partners
LIVE_FRAMES = 16  # held of each stream while its partner comes
MAX_LIVE_DELAY = 5
SETTLING = 0.5  # seconds; what was held back while a stream opened comes in a burst, at no true time
LOOKAHEAD = 2  # frames that have been read and not yet paired


@dataclass(frozen=True)
class Moment:
    image: str
    frame: int  # from 0, in the RGB video or the only one
    time: float
    pair: dict[str, Path | np.ndarray]


class VideoFootage:
    """One video or stream, or two paired by time. `resources` closes them."""

    def __init__(self, sources: Mapping[str, Any], delay: float, stride: int, resources: ExitStack) -> None:
        _refuse_mixtures(sources)
        self._delay, self.stride, self._resources = delay if len(sources) > 1 else 0, stride, resources
        self._readers: dict[str, Reader] = {}
        self._feeds: list[Iterable[Shot]] = []
        self._paired = self._used = 0
        for modality, source in sources.items():
            self._readers[modality] = reader = open_reader(source)
            self._feeds.append(self._feed(reader))
        self.source_names = {modality: f"{modality}={reader.name}" for modality, reader in self._readers.items()}
        if len({reader.live for reader in self._readers.values()}) > 1:
            raise UserError(f"Of {' and '.join(self.source_names.values())}, one is live and one is a recording.")
        self._lead = lead = next(iter(self._readers.values()))
        self.live, self.length = lead.live, 0 if lead.live else lead.expected
        self.rate = min(reader.rate for reader in self._readers.values()) / stride
        self.seconds = min(reader.expected / reader.rate for reader in self._readers.values())  # 0 if not known
        self.stem = "stream" if lead.live or url_scheme(lead.source) else Path(lead.name).stem
        self._settled = time.monotonic() + SETTLING if self.live else 0
        self._palette = VideoPalette()
        self._again: tuple[Reader, Iterator[Shot], Shot] | None = None

    def __iter__(self) -> Iterator[Moment]:
        moments: Iterable[tuple[Shot, ...]] = itertools.islice(self._pairs(), 0, None, self.stride)
        if self.live:
            moments = feed = LiveFeed(moments, keep=1)
            self._resources.callback(feed.close)
        start = None if self.live else 0.0
        for shots in moments:
            start = shots[0].time if start is None else start
            self._used += 1
            yield Moment(self._lead.name, shots[0].index, shots[0].time - start, self._pictures(shots))
        if not self._paired:
            both = " and ".join(self.source_names.values())
            raise UserError(f"{both} have no frames of the same time, with tir_delay={self._delay:g}.")

    def warnings(self, finished: bool) -> list[str]:
        """What was left out. Of files, that is known only at their end."""
        warnings, in_hand = [], 0 if finished else LOOKAHEAD
        for modality, reader in self._readers.items() if finished or self.live else ():
            frames = reader.count()
            warnings += reader.faults()
            if len(self._readers) > 1 and frames > self._paired + in_hand:
                warnings.append(
                    f"{self.source_names[modality]}: {frames - self._paired:,} of {frames:,} frames have no partner "
                    f"at their time and are skipped{'' if self.live else self._lengths()}."
                )
        if self.live and (missed := math.ceil(self._paired / self.stride) - self._used) > in_hand:
            warnings.append(f"{missed:,} of {missed + self._used:,} live frames were passed over to keep up.")
        return warnings

    def read_again(self, frame: int) -> dict[str, Path | np.ndarray]:
        """A frame of the first video. Reading on is exact in every container, and seeking is not."""
        if self._again is None or self._again[2].index > frame:
            reader = open_reader(self._lead.source)
            shots = iter(reader)
            self._again = reader, shots, next(shots)
        reader, shots, shot = self._again
        while shot.index < frame and (later := next(shots, None)):
            shot, self._again = later, (reader, shots, later)
        if shot.index != frame:
            raise UserError(f"{reader.name} has changed, and no longer has frame {frame}.")
        return self._pictures([shot])

    def _pictures(self, shots: Iterable[Shot]) -> dict[str, Path | np.ndarray]:
        return {
            modality: self._palette.levels(shot.picture()) if modality == "tir" else shot.picture()
            for modality, shot in zip(self._readers, shots, strict=False)
        }

    def _feed(self, reader: Reader) -> Iterable[Shot]:
        if not reader.live:
            self._resources.callback(reader.close)
            return reader
        if abs(self._delay) > MAX_LIVE_DELAY:
            reader.close()
            raise UserError(f"tir_delay={self._delay:g} is past the limit of {MAX_LIVE_DELAY} s for live streams.")
        feed = LiveFeed(reader, LIVE_FRAMES + math.ceil(abs(self._delay) * 60), reader.close)
        self._resources.callback(feed.close)
        return feed

    def _pairs(self) -> Iterator[tuple[Shot, ...]]:
        pairs: Iterator[tuple[Shot, ...]] = zip(self._feeds[0])
        if len(self._feeds) > 1:
            # A partner lies within half a frame of the faster video, unless frames are missing. The rest is jitter.
            tolerance = 0.75 / max(reader.rate for reader in self._readers.values())
            tolerance = max(tolerance, LIVE_TOLERANCE if self.live else MIN_TOLERANCE)
            rgb, tir = ((shot for shot in feed if shot.time >= self._settled) for feed in self._feeds)
            pairs = pair_by_time(rgb, tir, self._delay, tolerance)
        for shots in pairs:
            self._paired += 1
            yield shots

    def _lengths(self) -> str:
        lengths = ", ".join(
            f"{modality} has {reader.count():,} at {reader.rate:.4g} a second"
            for modality, reader in self._readers.items()
        )
        return f" ({lengths})"


class FrameFootage:
    """Image files in order of the numbers in their names, or arrays in their own order."""

    live, stem = False, "frames"

    def __init__(self, sources: Mapping[str, Any], rate: float, stride: int) -> None:
        self._pairs, self._orphans = pair_sources(dict(sources))
        if len(self._pairs) < 2:
            raise UserError("track needs a video, a stream or a folder of frames. For a single image, use predict.")
        self._pairs.sort(key=_numbered_name)
        self._stride, self._frame_rate = stride, rate
        self.rate, self.length = rate / stride, len(self._pairs)
        self.source_names: dict[str, str] = {}

    def __iter__(self) -> Iterator[Moment]:
        for frame in range(0, self.length, self._stride):
            pair = self._pairs[frame]
            yield Moment(image_name(pair, frame), frame, frame / self._frame_rate, pair)

    def warnings(self, finished: bool) -> list[str]:
        return [f"Files with no partner are skipped: {name_some(self._orphans)}."] if self._orphans else []

    def read_again(self, frame: int) -> dict[str, Path | np.ndarray]:
        return dict(itertools.islice(self._pairs[frame].items(), 1))


Footage = VideoFootage | FrameFootage


def _refuse_mixtures(sources: Mapping[str, Any]) -> None:
    for modality, source in sources.items():
        if not is_video_source(source):
            raise UserError(f"{modality}= is not a video or a stream, and its partner is. Give two videos, or images.")
        if isinstance(source, list | tuple):
            raise UserError(f"{modality}= takes one video or stream, not a list. Call it once for each pair.")


def _numbered_name(pair: Mapping[str, Any]) -> list[Any]:
    """So that frame2 comes before frame10. Arrays tie, and so keep their order."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", image_name(pair, 0)))]
