"""A synthetic flight over parked and driving vehicles, whose places are known in every frame."""

import math
from pathlib import Path

import av
import cv2
import numpy as np

from remotedet.data.synthetic import VEHICLE_SIDES, Vehicle, draw_pair, place_vehicles

CELL, ROWS, COLUMNS, RATE = 128, 5, 24, 30
LANE = 32  # a strip of traffic under each row of parked vehicles
LANE_SPEEDS = (3, -2, 1, -3, 2)  # pixels a frame; a car is 22 long


class Flight:
    """The camera flies along an endless strip at 2 pixels a frame, sways, yaws, and pans quickly every 2 seconds."""

    def __init__(self, size: tuple[int, int] = (320, 256), seed: int = 0) -> None:
        random, self.size = np.random.default_rng(seed), size
        self._world = np.zeros((ROWS * (CELL + LANE), COLUMNS * CELL, 4), np.uint8)
        vehicles = []
        for row, speed in enumerate(LANE_SPEEDS):
            top = row * (CELL + LANE)
            for left in range(0, COLUMNS * CELL, CELL):
                kind = int(random.random() < 0.4)
                driving = Vehicle(kind, (random.uniform(40, 88), LANE / 2, *VEHICLE_SIDES[kind], 0), "both")
                parts = (place_vehicles(random, CELL), 0, CELL, 0), ([driving], CELL, LANE, speed)
                for placed, start, height, pace in parts:
                    cell = np.dstack(draw_pair(random, placed, CELL, night=False))
                    self._world[top + start : top + start + height, left : left + CELL] = cell[:height]
                    vehicles += [(left + one.box[0], top + start + one.box[1], pace, one.kind) for one in placed]
        self._vehicles, self._now = np.array(vehicles), self._world.copy()

    def pictures(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        for row, speed in enumerate(LANE_SPEEDS):
            lane = slice(row * (CELL + LANE) + CELL, (row + 1) * (CELL + LANE))
            self._now[lane] = np.roll(self._world[lane], speed * frame, 1)
        view = cv2.warpAffine(self._now, self._camera(frame), self.size, borderMode=cv2.BORDER_WRAP)
        return view[..., :3].copy(), view[..., 3].copy()

    def truth(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Every vehicle's centre in the frame, and its class. It holds until the strip repeats."""
        x, y, speed, kind = self._vehicles.T
        points = np.column_stack([(x + speed * frame) % (COLUMNS * CELL), y, np.ones(len(x))])
        return points @ self._camera(frame).T, kind.astype(int)

    def save(self, rgb: Path, tir: Path, frames: int, sizes: tuple[tuple[int, int], ...] | None = None) -> None:
        with av.open(rgb, "w") as colour, av.open(tir, "w") as heat:
            sizes = sizes or (self.size, self.size)
            streams = [
                container.add_stream("h264", RATE, options={"preset": "ultrafast", "crf": "18"}, width=w, height=h)
                for container, (w, h) in zip((colour, heat), sizes, strict=True)
            ]
            for frame in range(frames):
                for stream, picture, size in zip(streams, self.pictures(frame), sizes, strict=True):
                    picture = cv2.resize(picture, size)
                    pixels = av.VideoFrame.from_ndarray(picture, "bgr24" if picture.ndim == 3 else "gray")
                    stream.container.mux(stream.encode(pixels))
            for stream in streams:
                stream.container.mux(stream.encode(None))

    def _camera(self, frame: int) -> np.ndarray:
        pans, phase = divmod(frame, 2 * RATE)
        pan = 60 * (pans + min(max(phase - 2 * RATE + 6, 0), 6) / 6)  # 60 pixels in a fifth of a second
        centre = 300 + 2 * frame + pan, len(self._world) / 2 + 12 * math.sin(frame / 9)
        matrix = cv2.getRotationMatrix2D(centre, 10 * math.sin(frame / 25), 1)
        matrix[:, 2] += np.divide(self.size, 2) - centre
        return matrix
