"""Draws augmented training samples. Each depends only on seed, epoch and index, which makes resuming exact."""

import os
import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from remotedet.data.augment import Labelled, augment
from remotedet.data.frames import Frame, read_frame
from remotedet.data.images import UnreadableImageError
from remotedet.data.letterbox import fit, fitted_size, round_up
from remotedet.data.splits import Sample
from remotedet.errors import UserError
from remotedet.geometry import corners_to_boxes
from remotedet.log import LOGGER
from remotedet.modalities import CHANNELS
from remotedet.options import TrainOptions

AUTO_CACHE_BYTES = 2 << 30


class TrainingSet:
    def __init__(
        self, samples: Sequence[Sample], modalities: Sequence[str], border: int, stride: int, options: TrainOptions
    ) -> None:
        self.samples, self.modalities, self.border, self.options = samples, modalities, border, options
        self._unreadable: set[int] = set()
        self._cache: dict[int, Labelled] = {}
        self._gains, sizes = self._measure()
        width, height = np.max(sizes, axis=0)
        # Batch norm needs more than one value a channel, even in a batch of one.
        self.canvas = max(round_up(int(width), stride), 2 * stride), round_up(int(height), stride)
        needed = len(samples) * width * height * sum(CHANNELS[modality] for modality in modalities)
        self._caching = needed <= AUTO_CACHE_BYTES if options.cache == "auto" else options.cache != "False"

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def label_checksum(self) -> int:
        checksum = 0
        for sample in self.samples:
            corners, classes = sample.labels.corners.round(2).astype("<f4"), sample.labels.classes.astype("<i4")
            checksum = zlib.crc32(os.fsencode(sample.name) + corners.tobytes() + classes.tobytes(), checksum)
        return checksum

    def box_sides(self) -> np.ndarray:
        """Every box's long and short side, in network pixels."""
        sides = [corners_to_boxes(s.labels.corners)[:, 2:4] * self._gains.get(s.size, 0) for s in self.samples]
        return np.concatenate([some[some[:, 1] > 0] for some in sides])

    def order(self, epoch: int) -> list[int]:
        return np.random.default_rng([self.options.seed, 0, epoch]).permutation(len(self)).tolist()

    def draw(self, epoch: int, index: int) -> Labelled:
        options = self.options
        random = np.random.default_rng([options.seed, 1, epoch, index])
        indices = [index]
        if random.random() < options.mosaic and epoch < options.epochs - options.close_mosaic:
            indices += random.integers(len(self), size=3).tolist()
        return augment([self._next_readable(i) for i in indices], self.canvas, self.modalities, options, random)

    def _measure(self) -> tuple[dict[tuple[int, int], float], list[tuple[int, int]]]:
        """The resize gain of each file size, and the sizes that result."""
        gains: dict[tuple[int, int], float] = {}
        sizes = []
        for index, sample in enumerate(self.samples):
            if sample.size in gains:
                continue
            width, height = sample.size
            if self.border or not width:
                # Only the pixels tell whether frames of this size have the border.
                if (frame := self._read(index)) is None:
                    continue
                height, width = frame.pixels.shape[:2]
            sizes.append(fitted_size(width, height, self.options.imgsz))
            gains[sample.size] = sizes[-1][0] / width
        if not sizes:
            raise UserError("None of the training images can be read.")
        return gains, sizes

    def _read(self, index: int) -> Frame | None:
        if index in self._unreadable:
            return None
        try:
            return read_frame(self.samples[index].files, self.border)
        except UnreadableImageError as error:
            self._unreadable.add(index)
            LOGGER.warning(f"{error} Training skips it.")
            return None

    def _next_readable(self, start: int) -> Labelled:
        for step in range(len(self)):
            index = (start + step) % len(self)
            if index in self._cache:
                return self._cache[index]
            if (frame := self._read(index)) is not None:
                labelled = self._label(frame, self.samples[index])
                if self._caching:
                    self._cache[index] = labelled
                return labelled
        raise UserError("None of the training images can be read.")

    def _label(self, frame: Frame, sample: Sample) -> Labelled:
        pixels, gains = fit(frame.pixels, self.options.imgsz)
        boxes = corners_to_boxes((sample.labels.corners - frame.offset) * gains)
        shown = ((boxes[:, :2] >= 0) & (boxes[:, :2] <= pixels.shape[1::-1])).all(1)
        return Labelled(pixels, boxes[shown], sample.labels.classes[shown])
