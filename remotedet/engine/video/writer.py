"""Writes pictures as H.264 in an MP4 that plays however the run ends."""

from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from remotedet.extras import require_extra

TICK = Fraction(1, 90_000)
# Fragments of a second while it is written, which closing turns into a plain MP4.
_CONTAINER = {"movflags": "hybrid_fragmented+empty_moov", "frag_duration": "1000000", "flush_packets": "1"}
_ENCODER = {"preset": "ultrafast", "crf": "23", "coder": "cabac", "colorspace": "smpte170m", "color_range": "tv"}


class VideoWriter:
    """Each picture is shown at its own time, and at the size of the first."""

    def __init__(self, path: Path, rate: float) -> None:
        self._av = require_extra("av", "video")
        self._container = self._av.open(str(path.absolute()), "w", container_options=_CONTAINER)
        rough_rate = Fraction(max(rate, 0.01)).limit_denominator(1001)
        self._stream = self._container.add_stream("h264", rough_rate, options=_ENCODER)
        self._encoder = self._stream.codec_context
        self._encoder.pix_fmt, self._encoder.time_base, self._encoder.thread_type = "yuv420p", TICK, "FRAME"
        self._encoder.gop_size = max(round(2 * rate), 1)
        self._stamp = -1

    def add(self, picture: np.ndarray, seconds: float) -> None:
        if self._stamp < 0:
            self._encoder.height, self._encoder.width = (side + side % 2 for side in picture.shape[:2])
        size = self._encoder.width, self._encoder.height
        if picture.shape[1::-1] != size:
            picture = cv2.resize(picture, size)
        # OpenCV converts six times as fast as FFmpeg.
        frame = self._av.VideoFrame.from_numpy_buffer(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), "yuv420p")
        self._stamp = max(round(seconds / TICK), self._stamp + 1)
        frame.pts, frame.time_base = self._stamp, TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._stamp >= 0:
                self._container.mux(self._stream.encode(None))
