"""Reads batches on several threads. OpenCV releases the interpreter lock, so threads run side by side."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from remotedet.nn.transfer import upload

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def load_batches(
    load: Callable[[Item], Loaded], items: Sequence[Item], batch: int, workers: int, device: torch.device
) -> Iterator[list[Loaded]]:
    return load_groups(load, [items[start : start + batch] for start in range(0, len(items), batch)], workers, device)


def load_groups(
    load: Callable[[Item], Loaded], groups: Sequence[Sequence[Item]], workers: int, device: torch.device
) -> Iterator[list[Loaded]]:
    batch = max(map(len, groups), default=1)
    on_cpu = device.type == "cpu"
    if on_cpu:
        workers = min(workers, batch, torch.get_num_threads())
    if workers <= int(on_cpu):
        yield from ([load(item) for item in group] for group in groups)
        return
    # On the CPU the network uses every core, and reading ahead would only stall its threads.
    ahead = 0 if on_cpu else max(2, workers // batch)
    pending: deque[list[Future[Loaded]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for group in groups:
            pending.append([pool.submit(load, item) for item in group])
            if len(pending) > ahead:
                yield [future.result() for future in pending.popleft()]
        while pending:
            yield [future.result() for future in pending.popleft()]


def stack_frames(frames: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """(H, W, C) uint8 frames as one batch on the CPU, in memory that `device` can fetch by itself."""
    pixels = torch.empty(len(frames), *frames[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(frames, out=pixels.numpy())
    return pixels


def as_images(pixels: Tensor, device: torch.device) -> Tensor:
    """(B, H, W, C) uint8 pixels as a channels-last 0-1 batch. They cross to the device as bytes."""
    return upload(pixels, device).float().div_(255).permute(0, 3, 1, 2)


def to_input(frames: Sequence[np.ndarray], device: torch.device) -> Tensor:
    return as_images(stack_frames(frames, device), device)
