"""Training tiles, in an order that decodes each scene once an epoch.

An epoch deals the scenes into pools that fit in memory, and shuffles the tiles within each pool.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from remotedet.data.augment import Labelled
from remotedet.data.letterbox import resize
from remotedet.data.scene_cache import SceneCache
from remotedet.data.tile_labels import centred_in, cut_boxes
from remotedet.data.tiling import Tile, Tiling
from remotedet.data.training_frames import SampleReader
from remotedet.geometry import corners_to_boxes
from remotedet.log import LOGGER
from remotedet.options import TrainOptions

# The cache holds two pools, since reading runs ahead into the next. A change alters the order of resumed runs.
POOL_BYTES = 1 << 30
EMPTY_SHARE = 0.1  # most tiles with no object in an epoch


class _Epoch(NamedTuple):
    tiles: np.ndarray  # in the order of drawing
    pools: np.ndarray  # of each of those, ascending


class TrainingTiles:
    def __init__(self, reader: SampleReader, channels: int, tiling: Tiling, options: TrainOptions) -> None:
        self.samples, self.tiling, self.seed = reader.samples, tiling, options.seed
        self._cache = SceneCache(reader, math.inf if options.cache in ("ram", "True") else 2 * POOL_BYTES)
        self._boxes = [corners_to_boxes(sample.labels.corners) for sample in self.samples]
        self._bytes = np.zeros(len(self.samples), np.int64)
        self._tiles: list[Tile] = []
        scenes, occupied, windows = [], [], reader.frame_windows()
        for scene, sample in enumerate(self.samples):
            if (window := windows.get(sample.size)) is None:
                continue
            self._bytes[scene] = math.prod(window.size) * channels
            boxes = self._scene_boxes(scene, window.left, window.top)
            for tile in tiling.tiles(window.size):
                self._tiles.append(tile)
                scenes.append(scene)
                occupied.append(bool(centred_in(boxes, tile).any() or len(cut_boxes(boxes, tile, tiling.overlap)[1])))
        self._scenes = np.array(scenes)
        self._occupied, self._empty = np.flatnonzero(occupied), np.flatnonzero(np.logical_not(occupied))
        wanted = math.ceil(len(self._occupied) * EMPTY_SHARE / (1 - EMPTY_SHARE))
        self._empty_drawn = min(len(self._empty), max(wanted, 1))
        self.largest = np.max([tiling.input_size(tile) for tile in self._tiles], axis=0)
        self._epoch = lru_cache(2)(self._plan_epoch)
        LOGGER.info(
            f"{tiling}: an epoch has the {len(self._occupied):,} tiles with objects, "
            f"and {self._empty_drawn:,} of the {len(self._empty):,} without."
        )

    def __len__(self) -> int:
        return len(self._occupied) + self._empty_drawn

    def box_sides(self) -> list[np.ndarray]:
        sides = np.concatenate(self._boxes)[:, 2:4]
        return [np.minimum(sides * scale, self.tiling.side) for scale in self.tiling.scales]

    def order(self, epoch: int) -> list[int]:
        """An index is a place in its epoch, which is shuffled already."""
        return list(range(len(self)))

    def partners(self, epoch: int, index: int) -> range:
        pools = self._epoch(epoch).pools
        return range(*np.searchsorted(pools, [pools[index], pools[index] + 1]))

    def load(self, epoch: int, index: int) -> Labelled | None:
        number = self._epoch(epoch).tiles[index]
        scene, tile = int(self._scenes[number]), self._tiles[number]
        if (frame := self._cache.get(scene)) is None:
            return None
        # A frame is smaller than planned if it has a border that others of its size lack.
        right, bottom = np.minimum((tile.right, tile.bottom), frame.size).tolist()
        tile = Tile(max(right - tile.size[0], 0), max(bottom - tile.size[1], 0), right, bottom, tile.scale)
        pixels, gains = resize(tile.crop(frame.pixels), self.tiling.input_size(tile))
        boxes, rows = cut_boxes(self._scene_boxes(scene, *frame.origin), tile, self.tiling.overlap)
        return Labelled(
            pixels, boxes * (*gains, gains.mean(), gains.mean(), 1), self.samples[scene].labels.classes[rows]
        )

    def _scene_boxes(self, scene: int, left: int, top: int) -> np.ndarray:
        return self._boxes[scene] - (left, top, 0, 0, 0)

    def _plan_epoch(self, epoch: int) -> _Epoch:
        random = np.random.default_rng([self.seed, 0, epoch])
        empty = random.choice(self._empty, self._empty_drawn, replace=False)
        tiles = random.permutation(np.concatenate([self._occupied, empty]))
        pool_of = np.zeros(len(self.samples), np.int64)
        if self._bytes.sum() > 2 * POOL_BYTES:
            pool = filled = 0
            for scene in random.permutation(len(self.samples)):
                filled += self._bytes[scene]
                if filled > POOL_BYTES:
                    pool, filled = pool + 1, self._bytes[scene]
                pool_of[scene] = pool
        pools = pool_of[self._scenes[tiles]]
        order = np.argsort(pools, kind="stable")
        return _Epoch(tiles[order], pools[order])
