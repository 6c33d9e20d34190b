"""Small videos, a local stream, and a stand-in network whose answers are known."""

import http.server
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from unittest import mock

import av
import cv2
import numpy as np

from remotedet.engine.hardware import select_hardware
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.engine.video.predictor import predict_video
from remotedet.options import PredictOptions, RunOptions, parse_options

NAMES = ("car", "truck")


def write_video(path, pictures, rate=30, times=None, codec="h264", pixels="yuv420p", turn=None, **container_options):
    """`times` are in milliseconds."""
    format = container_options.pop("format", None)
    with av.open(path, "w", format=format, container_options=container_options) as container:
        stream = container.add_stream(codec, rate, options={"crf": "10"} if codec == "h264" else {})
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.pix_fmt = pictures[0].shape[:2], pixels
        encoder.time_base, encoder.thread_count = Fraction(1, 1000 if times else rate), 1
        if turn:
            stream.set_display_rotation(*turn)
        for index, picture in enumerate(pictures):
            layout = "bgr24" if picture.ndim == 3 else "gray" if picture.dtype == np.uint8 else "gray16le"
            frame = av.VideoFrame.from_ndarray(picture, layout)
            frame.pts, frame.time_base = times[index] if times else index, encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_video(path):
    """Through OpenCV, which has its own copy of FFmpeg."""
    video = cv2.VideoCapture(str(path))
    pictures = []
    while (picture := video.read()[1]) is not None:
        pictures.append(picture)
    return pictures


def clock_picture(seconds):
    """A bright bar that moves right at 60 pixels a second, so that a picture tells its own time."""
    picture = np.full((64, 160), 40, np.uint8)
    left = 10 + round(60 * seconds) % 120
    picture[26:38, left : left + 24] = 220
    return picture


def clock(path, frames, rate=30, start=0.0, **settings):
    return write_video(path, [clock_picture(start + index / rate) for index in range(frames)], rate, **settings)


class Blobs(Runtime):
    """Finds the bright patches of the last channel. `judge` gives each its (confidence, class) pairs."""

    def __init__(self, modalities=("rgb", "tir"), judge=lambda frame, patch: [(0.9, 0)]):
        super().__init__("blobs", ModelCard(NAMES, modalities, (160, 160), 0, "tir"), select_hardware(RunOptions()), 32)
        self.judge, self.seen = judge, []

    def candidates(self, frames, min_confidence):
        return [self._find(frame, min_confidence) for frame in frames]

    def _find(self, frame, min_confidence):
        patches = cv2.connectedComponentsWithStats((frame[..., -1] > 200).astype(np.uint8))[2][1:]
        rows = [
            [x + w / 2, y + h / 2, w, h, 0, confidence, kind]
            for x, y, w, h, area in patches
            if area > 50
            for confidence, kind in self.judge(len(self.seen), (x, y, w, h))
            if confidence >= min_confidence
        ]
        self.seen.append(frame)
        return np.array(rows, float).reshape(-1, 7)


def run(rgb=None, tir=None, runtime=None, kind=PredictOptions, **options):
    sources = {modality: source for modality, source in (("rgb", rgb), ("tir", tir)) if source is not None}
    parsed = parse_options(kind, sources | options)
    results = predict_video(runtime or Blobs(tuple(sources)), sources, parsed, "name" in options)
    return results if options.get("stream") else list(results)


@contextmanager
def serve(files, rate=30, seconds=2.0):
    """Yields host:port. A path in `files` gives those bytes; /live gives the clock as it runs, in Motion JPEG."""
    started = time.monotonic()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            if path in files:
                self.send_response(200)
                self.send_header("Content-Length", str(len(files[path])))
                self.end_headers()
                self.wfile.write(files[path])
            elif path.startswith("/live"):
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
                self.end_headers()
                with suppress(OSError):
                    self.broadcast()
            else:
                self.send_error(401)

        def broadcast(self):
            while (now := time.monotonic() - started) < seconds:
                jpeg = cv2.imencode(".jpg", clock_picture(now))[1].tobytes()
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(1 / rate)

        def log_message(self, *_):
            pass

    no_proxy = mock.patch.dict("os.environ", no_proxy="*")  # FFmpeg would send even these requests to http_proxy
    with no_proxy, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
