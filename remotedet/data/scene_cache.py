"""Decoded scenes, kept in memory while their tiles are being drawn."""

import threading
from collections import OrderedDict
from dataclasses import replace

from remotedet.data.frames import Frame
from remotedet.data.training_frames import SampleReader


class SceneCache:
    """Drops the scenes used longest ago. Threads that want the same scene wait for one decoding."""

    def __init__(self, reader: SampleReader, capacity: float) -> None:
        self.reader, self.capacity = reader, capacity
        self._scenes: OrderedDict[int, Frame] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._decoding = [threading.Lock() for _ in reader.samples]

    def get(self, index: int) -> Frame | None:
        with self._decoding[index]:
            with self._lock:
                if index in self._scenes:
                    self._scenes.move_to_end(index)
                    return self._scenes[index]
            if (frame := self.reader.read(index)) is None:
                return None
            frame = replace(frame, originals={})
            with self._lock:
                self._bytes += frame.pixels.nbytes
                while self._scenes and self._bytes > self.capacity:
                    self._bytes -= self._scenes.popitem(last=False)[1].pixels.nbytes
                self._scenes[index] = frame
            return frame
