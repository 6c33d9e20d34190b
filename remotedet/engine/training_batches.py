"""Feeds the trainer: this rank's share of each batch, drawn on threads for a CPU and in processes for a GPU."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from remotedet.data.augment import Labelled
from remotedet.data.tiling import choose_tiling
from remotedet.data.training_set import TrainingSet
from remotedet.engine.hardware import cores_per_rank
from remotedet.engine.loading import load_batches, load_groups
from remotedet.engine.team import Team
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import TrainOptions


class Batch(NamedTuple):
    pixels: Tensor  # (B, H, W, C) uint8
    targets: Tensor  # rows of (image, class, cx, cy, length, breadth, angle)
    own: int  # pairs that count: 0 where a short batch left this rank none, and it runs a stand-in
    total: int  # over all ranks

    def samples(self) -> list[Labelled]:
        rows = [self.targets[self.targets[:, 0] == index].double().numpy() for index in range(len(self.pixels))]
        pairs = zip(self.pixels.numpy(), rows, strict=True)
        return [Labelled(pixels, some[:, 2:], some[:, 1].astype(np.int64)) for pixels, some in pairs]


class TrainingBatches:
    def __init__(self, training_set: TrainingSet, options: TrainOptions, device: torch.device, team: Team) -> None:
        self.training_set, self.options, self.device, self.team = training_set, options, device, team
        # Threads would share the interpreter lock with the one that launches the kernels, and starve it.
        # Only forked workers can do without a `__main__` guard in the user's script.
        # Tiles stay on threads, which share the decoded scenes.
        forks = device.type == "cuda" and sys.platform == "linux" and not choose_tiling(options)
        self.processes = min(options.workers, cores_per_rank(logical=True)) if forks else 0
        self._cache_filled = False
        self._warned: set[str] = set()

    def epoch(self, epoch: int, done: int) -> Iterator[Batch]:
        """The epoch's batches after the first `done`. They hold the same pairs for any number of ranks."""
        order, size = self.training_set.order(epoch), self.options.batch
        batches = [order[start : start + size] for start in range(done * size, len(order), size)]
        shares = [batch[self.team.rank :: self.team.size] for batch in batches]
        groups = [share or batch[:1] for share, batch in zip(shares, batches, strict=True)]
        draw = partial(self.training_set.draw, epoch)
        if self.processes:
            loaded = self._in_processes(draw, groups)
        else:
            loaded = map(_collate, load_groups(draw, groups, self.options.workers, self.device))
        for (pixels, targets), share, batch in zip(loaded, shares, batches, strict=True):
            yield Batch(pixels, targets, len(share), len(batch))

    def _in_processes(self, draw: Callable[[int], Labelled], groups: list[list[int]]) -> Iterator[Sequence[Tensor]]:
        self._fill_cache()
        loader: DataLoader = DataLoader(
            groups,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=partial(_draw_in_worker, draw),
            num_workers=self.processes,
            multiprocessing_context="fork",
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # leaves the global one alone
        )
        for outcome, warnings in loader:
            for warning in sorted(set(warnings) - self._warned):
                LOGGER.warning(warning)
            self._warned.update(warnings)
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome

    def _fill_cache(self) -> None:
        """Workers share the frames that were cached before the fork. Later ones each would cache for itself."""
        data, options = self.training_set, self.options
        if data.caches_frames and not self._cache_filled:
            plain = partial(data.draw, options.epochs)  # past the last epoch there is no mosaic
            loaded = load_batches(plain, range(len(data)), self.processes, self.processes, self.device)
            deque(takewhile(lambda _: data.caches_frames, loaded), maxlen=0)
            self._cache_filled = True


def _draw_in_worker(draw: Callable[[int], Labelled], group: list[int]) -> tuple[object, list[str]]:
    """Warnings and a user's mistake go back as values: the parent alone prints, and with no traceback."""
    warnings: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        return False

    LOGGER.filters = [keep]
    try:
        return _collate([draw(index) for index in group]), warnings
    except (UserError, OSError) as error:
        return UserError(str(error)), warnings


def _collate(samples: list[Labelled]) -> Sequence[Tensor]:
    rows = [np.column_stack([np.full(len(s.boxes), index), s.classes, s.boxes]) for index, s in enumerate(samples)]
    pixels = np.stack([sample.pixels for sample in samples])
    return torch.from_numpy(pixels), torch.from_numpy(np.concatenate(rows)).float()
