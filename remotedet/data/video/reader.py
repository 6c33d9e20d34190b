"""One video file, stream or camera as frames with their times."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from remotedet.data.video.source import camera_number, public_name, url_scheme
from remotedet.errors import UserError
from remotedet.extras import require_extra

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "tcp", "rtp")
TIMEOUT = 10  # seconds of silence that end a stream
USUAL_RATE = 30.0
_STREAM_OPTIONS = {
    "protocol_whitelist": ",".join([*SCHEMES, "tls", "crypto", "httpproxy"]),
    "analyzeduration": "500000",  # microseconds; what is read while probing comes late
}
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp"}  # a lost UDP packet smears the picture until the next key frame
_FILE_OPTIONS = {"protocol_whitelist": "file"}  # a playlist under a video's name must not reach the network


@dataclass(frozen=True)
class Shot:
    index: int
    time: float  # seconds from a file's first frame; live, the moment that it arrived
    picture: Callable[[], np.ndarray]  # BGR or grey; frames that are passed over are never converted


class VideoReader:
    """Decodes the first frame at once, so that a bad source is refused before any work."""

    def __init__(self, source: str | Path) -> None:
        self._av = av = require_extra("av", "video")
        self.source, self.name = source, public_name(source)
        self._container = self._open()
        self._packets = self._damaged = 0
        self._fault, self._reached = "", 0.0
        try:
            self._stream = stream = self._container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise UserError(f"{self.name} holds no video that can be decoded.")
            self.rate = float(stream.average_rate or stream.guessed_rate or USUAL_RATE)
            self._is_avi = self._container.format.name == "avi"
            self._seconds = self._stated_seconds()
            has_an_end = self._container.duration or (self._container.size or 0) > 0
            self.live = bool(url_scheme(source)) and not has_an_end
            self.expected = stream.frames or round((self._seconds or self._whole_seconds()) * self.rate)
            stream.codec_context.thread_type = "SLICE" if self.live else "AUTO"  # frame threads hold frames back
            self._reformatter = av.video.reformatter.VideoReformatter()
            self._unread = self._demux()
            self._frames = self._decode()
            self._first: Any = next(self._frames, None)
            if self._first is None:
                raise UserError(f"{self.name}: no frame can be decoded. {self._fault}".strip())
            self._turn = _display_matrix(self._first)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[Shot]:
        origin, last = None, -1 / self.rate
        for index, frame in enumerate(itertools.chain([self._first], self._frames)):
            # AVI has no presentation times: those made up for it are out of order where there are B-frames.
            stamp = frame.dts if self._is_avi else frame.pts
            seconds = last + 1 / self.rate
            if stamp is not None:
                stamped = float(stamp * self._stream.time_base)
                if origin is None or stamped - origin < last:  # recordings joined end to end start their clock again
                    origin = stamped - seconds
                seconds = stamped - origin
            last = seconds
            yield Shot(index, time.monotonic() if self.live else seconds, partial(self._picture, frame))

    def count(self) -> int:
        """All its frames. A file's remaining ones are counted without being decoded."""
        if not self.live:
            for _ in self._unread:
                pass
        return self._packets

    def faults(self) -> list[str]:
        """What went wrong, once it has been counted."""
        faults = [f"{self._damaged:,} damaged frame(s) are skipped."] if self._damaged else []
        if self._fault:
            faults.append(f"reading stopped after {self._packets:,} frames. {self._fault}")
        elif not self.live and self._reached < self._seconds - max(2 / self.rate, 0.1):
            faults.append(f"the file is cut short: it ends at {self._reached:.1f} s of {self._seconds:.1f} s.")
        return [f"{self.name}: {fault}" for fault in faults]

    def close(self) -> None:
        self._container.close()

    def _open(self) -> Any:
        scheme = url_scheme(self.source)
        if scheme and scheme not in SCHEMES:
            raise UserError(f"{self.name}: a stream's address starts with one of {', '.join(SCHEMES)}.")
        if not scheme and not Path(self.source).exists():
            raise UserError(f"{self.name}: no such file. Videos are given one pair at a time, each by its own name.")
        # Newer versions take tags that are not UTF-8 without being told to.
        lenient = {"metadata_errors": "replace"} if hasattr(self._av.container.Container, "metadata_errors") else {}
        try:
            if scheme:
                options = _STREAM_OPTIONS | (_RTSP_OPTIONS if scheme.startswith("rtsp") else {})
                address = scheme + str(self.source)[len(scheme) :]
                return self._av.open(address, container_options=options, timeout=TIMEOUT, **lenient)
            return self._av.open(str(Path(self.source).absolute()), container_options=_FILE_OPTIONS, **lenient)
        except self._av.FFmpegError as error:  # its text and its traceback hold the whole URL
            cause = self._cause(error)
            if not scheme and not isinstance(error, OSError):
                cause = "It is not a video, or its recording was cut off before the file's index was written."
        raise UserError(f"{self.name} cannot be opened. {cause}")

    def _cause(self, error: Any) -> str:
        return f"Nothing came for {TIMEOUT} s." if isinstance(error, self._av.ExitError) else f"{error.strerror}."

    def _whole_seconds(self) -> float:
        return (self._container.duration or 0) / self._av.time_base

    def _stated_seconds(self) -> float:
        """By the header, or 0. The whole file's length counts only where no sound can run past the picture."""
        ticks = self._stream.frames if self._is_avi else self._stream.duration  # FFmpeg shortens a cut AVI's duration
        if ticks:
            return float(ticks * self._stream.time_base)
        return self._whole_seconds() if len(self._container.streams) == 1 else 0

    def _demux(self) -> Iterator[Any]:
        start = self._stream.start_time or 0
        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    self._packets += not packet.is_discard
                    end = ((packet.pts or packet.dts or 0) + (packet.duration or 0) - start) * self._stream.time_base
                    self._reached = max(self._reached, float(end))
                    yield packet
        except self._av.FFmpegError as error:
            self._fault = self._cause(error)

    def _decode(self) -> Iterator[Any]:
        for packet in itertools.chain(self._unread, [None]):  # None brings out the frames that the decoder holds
            try:
                frames = self._stream.codec_context.decode(packet)
            except self._av.FFmpegError:
                self._damaged += 1
                continue
            self._damaged += sum(frame.is_corrupt for frame in frames)
            yield from (frame for frame in frames if not frame.is_corrupt)

    def _picture(self, frame: Any) -> np.ndarray:
        """As a player shows it. Grey keeps its depth."""
        if not frame.format.name.startswith("gray"):
            frame = self._reformatter.reformat(frame, format="bgr24")
        picture, ((x_from_x, y_from_x), (x_from_y, y_from_y)) = frame.to_ndarray(), self._turn
        if abs(x_from_y) > abs(x_from_x):
            picture = cv2.transpose(picture)
        for axis, direction in ((1, x_from_x + x_from_y), (0, y_from_x + y_from_y)):
            if direction < 0:
                picture = cv2.flip(picture, axis)
        return picture


def _display_matrix(frame: Any) -> list[list[int]]:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return [[1, 0], [0, 1]] if matrix is None else np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()


class CameraReader:
    """A camera by its number. OpenCV knows each system's way to them, and FFmpeg has to be told."""

    live, expected = True, 0

    def __init__(self, source: int | str) -> None:
        self.source, self.name, self._count = source, public_name(source), 0
        self._camera = cv2.VideoCapture(camera_number(source))
        if not self._camera.isOpened():
            raise UserError(f"{self.name} cannot be opened. Check that it is connected, and not in use.")
        self.rate = max(self._camera.get(cv2.CAP_PROP_FPS), 0) or USUAL_RATE

    def __iter__(self) -> Iterator[Shot]:
        while (picture := self._camera.read()[1]) is not None:
            self._count += 1
            yield Shot(self._count - 1, time.monotonic(), partial(np.asarray, picture))

    def count(self) -> int:
        return self._count

    def faults(self) -> list[str]:
        return []

    def close(self) -> None:
        self._camera.release()


Reader = VideoReader | CameraReader


def open_reader(source: Any) -> Reader:
    if camera_number(source) is not None:
        return CameraReader(source)
    return VideoReader(source if url_scheme(source) else Path(source).expanduser())
