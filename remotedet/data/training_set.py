"""Draws augmented training samples. Each depends only on seed, epoch and index, which makes resuming exact."""

import os
import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from remotedet.data.augment import Labelled, augment
from remotedet.data.letterbox import round_up
from remotedet.data.registration.rig import Rig
from remotedet.data.splits import Sample
from remotedet.data.tiling import choose_tiling
from remotedet.data.training_frames import NONE_READABLE, SampleReader, TrainingFrames
from remotedet.data.training_tiles import TrainingTiles
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.modalities import CHANNELS
from remotedet.options import TrainOptions


class TrainingSet:
    def __init__(
        self,
        samples: Sequence[Sample],
        modalities: Sequence[str],
        border: int,
        stride: int,
        options: TrainOptions,
        rig: Rig | None = None,
    ) -> None:
        self.samples, self.modalities, self.border, self.options = samples, modalities, border, options
        self.rig, reader = rig, SampleReader(samples, modalities, border, rig, options)
        channels = sum(CHANNELS[modality] for modality in modalities)
        tiling = choose_tiling(options)
        if tiling and options.imgsz not in (TrainOptions.imgsz, (tiling.side, tiling.side)):
            LOGGER.warning("imgsz is not used in training on tiles: tile= sets their size, and tile_scales= the zoom.")
        self._source = (
            TrainingTiles(reader, channels, tiling, options) if tiling else TrainingFrames(reader, channels, options)
        )
        width, height = self._source.largest
        # Batch norm needs more than one value a channel, even in a batch of one.
        self.canvas = max(round_up(int(width), stride), 2 * stride), round_up(int(height), stride)

    def __len__(self) -> int:
        return len(self._source)

    @cached_property
    def label_checksum(self) -> int:
        checksum = 0
        for sample in self.samples:
            corners, classes = sample.labels.corners.round(2).astype("<f4"), sample.labels.classes.astype("<i4")
            checksum = zlib.crc32(os.fsencode(sample.name) + corners.tobytes() + classes.tobytes(), checksum)
        return checksum

    def box_sides(self) -> np.ndarray:
        """Every box's long and short side, in network pixels."""
        sides = np.concatenate(self._source.box_sides())
        return sides[sides[:, 1] > 0]

    def order(self, epoch: int) -> list[int]:
        return self._source.order(epoch)

    def draw(self, epoch: int, index: int) -> Labelled:
        options = self.options
        random = np.random.default_rng([options.seed, 1, epoch, index])
        indices = [index]
        if random.random() < options.mosaic and epoch < options.epochs - options.close_mosaic:
            partners = self._source.partners(epoch, index)
            indices += (partners.start + random.choice(len(partners), 3, p=self._partner_chances)).tolist()
        frames = [self._next_readable(epoch, i) for i in indices]
        return augment(frames, self.canvas, self.modalities, options, random, self._rarity)

    @property
    def caches_frames(self) -> bool:
        return isinstance(self._source, TrainingFrames) and self._source.caching

    @cached_property
    def _rarity(self) -> np.ndarray | None:
        if not self.options.balance:
            return None
        counts = np.bincount(np.concatenate([sample.labels.classes for sample in self.samples]))
        return (counts.max() / counts.clip(min=1)) ** self.options.balance

    @cached_property
    def _partner_chances(self) -> np.ndarray | None:
        """A frame counts for as much as its rarest class. Tiles are drawn evenly."""
        if self._rarity is None or not isinstance(self._source, TrainingFrames):
            return None
        weights = np.array([self._rarity[sample.labels.classes].max(initial=1) for sample in self.samples])
        return weights / weights.sum()

    def _next_readable(self, epoch: int, start: int) -> Labelled:
        for step in range(len(self)):
            if (labelled := self._source.load(epoch, (start + step) % len(self))) is not None:
                return labelled
        raise UserError(NONE_READABLE)
