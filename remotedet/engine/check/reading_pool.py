"""Threads that decode many frames and say how far they are. Ultralytics' progress bar would import torch."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from remotedet.data.free_memory import free_memory
from remotedet.data.images import read_size
from remotedet.errors import UserError
from remotedet.log import LOGGER

_BYTES_A_PIXEL = 32  # two decoded pairs, as when they are compared
_FIRST_REPORT, _REPORT_INTERVAL = 2, 15  # seconds

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ReadingPool:
    threads: int
    verbose: bool

    @classmethod
    def create(cls, threads: int | None, verbose: bool) -> "ReadingPool":
        return cls(threads or cv2.getNumberOfCPUs(), verbose)

    def with_room_for(self, images: Iterable[Path]) -> "ReadingPool":
        """With fewer threads, if they could not each hold the largest of these files."""
        with contextlib.suppress(UserError, OSError):
            width, height = read_size(max(filter(Path.exists, images), key=os.path.getsize, default=Path()))
            return replace(self, threads=max(min(self.threads, free_memory() // (width * height * _BYTES_A_PIXEL)), 1))
        return self

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        results: list[Result] = []
        start, due = time.monotonic(), float(_FIRST_REPORT)
        # Once it has freed a block this large, glibc reuses each frame's memory instead of faulting it in anew.
        np.empty(30_000_000, np.uint8)
        executor = ThreadPoolExecutor(self.threads)
        try:
            for result in executor.map(function, items):
                results.append(result)
                if self.verbose and (spent := time.monotonic() - start) > due:
                    due, left = spent + _REPORT_INTERVAL, spent * (len(items) / len(results) - 1)
                    LOGGER.info(f"{description}: {len(results):,} of {len(items):,} read, about {left:.0f} s left")
        finally:
            executor.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
        return results
