"""Training frames that fit the network whole, and the reading that they share with tiles."""

import math
from collections.abc import Sequence

import numpy as np

from remotedet.data.augment import Labelled
from remotedet.data.frames import Frame, read_frame
from remotedet.data.free_memory import free_memory
from remotedet.data.images import UnreadableImageError
from remotedet.data.letterbox import fitted_size
from remotedet.data.registration.drift import realign
from remotedet.data.registration.rig import Rig
from remotedet.data.splits import Sample
from remotedet.data.tiling import Tile
from remotedet.errors import UserError
from remotedet.geometry import corners_to_boxes
from remotedet.log import LOGGER
from remotedet.options import TrainOptions
from remotedet.placement import placement

NONE_READABLE = "None of the training images can be read."


class SampleReader:
    """Names a damaged image once, and passes over it from then on."""

    def __init__(
        self, samples: Sequence[Sample], modalities: Sequence[str], border: int, rig: Rig | None, options: TrainOptions
    ) -> None:
        self.samples, self.modalities, self.border, self.rig, self.options = samples, modalities, border, rig, options
        self._unreadable: set[int] = set()

    def read(self, index: int, imgsz: tuple[int, int] | None = None) -> Frame | None:
        if index in self._unreadable:
            return None
        try:
            frame = read_frame(self.samples[index].files, self.border, self.rig, imgsz).only(self.modalities)
        except UnreadableImageError as error:
            self._unreadable.add(index)
            LOGGER.warning(f"{error} Training skips it.")
            return None
        if self.options.realign:
            realign(frame.pixels, self.options.follow or "rgb")
        return frame

    def frame_windows(self) -> dict[tuple[int, int], Tile]:
        """For each size of file, the part that is trained on: without its border, and seen by both cameras."""
        windows: dict[tuple[int, int], Tile] = {}
        for index, sample in enumerate(self.samples):
            if sample.size in windows:
                continue
            if not self.border and not self.rig and sample.size[0]:
                windows[sample.size] = Tile(0, 0, *sample.size, 1)
            # Only the pixels tell whether frames of this size have the border.
            elif (frame := self.read(index)) is not None:
                (left, top), (width, height) = frame.origin.tolist(), frame.size
                windows[sample.size] = Tile(left, top, left + width, top + height, 1)
        if not windows:
            raise UserError(NONE_READABLE)
        return windows


class TrainingFrames:
    def __init__(self, reader: SampleReader, channels: int, options: TrainOptions) -> None:
        self.reader, self.options = reader, options
        self._cache: dict[int, Labelled] = {}
        sizes = {key: window.size for key, window in reader.frame_windows().items()}
        fitted = {key: fitted_size(*size, options.imgsz) for key, size in sizes.items()}
        self._gains = {key: fitted[key][0] / size[0] for key, size in sizes.items()}
        self.largest = np.max(list(fitted.values()), axis=0)
        self._reserve, self._capacity = 0, 0 if options.cache == "False" else math.inf
        if options.cache == "auto":
            self._reserve = free_memory() // 2
            self._capacity = self._reserve // (placement().local_size * int(self.largest.prod()) * channels)

    @property
    def caching(self) -> bool:
        """Whether the cache still takes frames."""
        return len(self._cache) < self._capacity

    def __len__(self) -> int:
        return len(self.reader.samples)

    def box_sides(self) -> list[np.ndarray]:
        return [corners_to_boxes(s.labels.corners)[:, 2:4] * self._gains.get(s.size, 0) for s in self.reader.samples]

    def order(self, epoch: int) -> list[int]:
        return np.random.default_rng([self.options.seed, 0, epoch]).permutation(len(self)).tolist()

    def partners(self, epoch: int, index: int) -> range:
        """The indices that may share a mosaic with this one."""
        return range(len(self))

    def load(self, epoch: int, index: int) -> Labelled | None:
        if index in self._cache:
            return self._cache[index]
        if (frame := self.reader.read(index, self.options.imgsz)) is None:
            return None
        labels = self.reader.samples[index].labels
        pixels, gains = frame.fitted(self.options.imgsz)
        boxes = corners_to_boxes((labels.corners - frame.origin) * gains)
        shown = ((boxes[:, :2] >= 0) & (boxes[:, :2] <= pixels.shape[1::-1])).all(1)
        labelled = Labelled(pixels, boxes[shown], labels.classes[shown])
        if self.caching:
            self._cache[index] = labelled
            # The network's steps, or another job, may have taken memory since the start.
            if self._reserve and free_memory() < self._reserve:
                self._capacity = 0
        return labelled
