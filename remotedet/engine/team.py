"""The ranks of one training job: how they meet, what they share, and how they fail with one message."""

import atexit
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.placement import placement

# For rank 0's validation and for reading labels. A rank that ends closes its sockets, which ends the wait at once.
PATIENCE = timedelta(hours=24)
_current: list["Team"] = []
Shared = TypeVar("Shared")


class ReportedElsewhereError(UserError):
    """The job has failed, and another rank is the one to say why."""


@dataclass
class Team:
    """By default, one process alone."""

    rank: int = 0
    size: int = 1
    control: Any = None  # a Gloo group, for everything but the steps
    device: torch.device | None = None

    @property
    def first(self) -> bool:
        return self.rank == 0

    def from_first(self, work: Callable[[], Shared]) -> Shared:
        """Runs `work` on rank 0, while the others wait for its result."""
        if self.size == 1:
            return work()
        box: list[Any] = [work() if self.first else None]
        dist.broadcast_object_list(box, 0, self.control)
        return box[0]

    def require_same(self, facts: dict[str, Any]) -> None:
        if self.size == 1:
            return
        gathered: list[Any] = [None] * self.size
        dist.all_gather_object(gathered, facts, self.control)
        for rank, theirs in enumerate(gathered):
            if differing := [name for name, value in gathered[0].items() if theirs.get(name) != value]:
                raise UserError(f"Rank {rank} and rank 0 differ in {', '.join(differing)}. All ranks need the same.")

    def parallel(self, module: nn.Module, device: torch.device, unused_parameters: bool) -> nn.Module:
        """`module` with rank 0's weights, and with gradients that are averaged over the ranks."""
        if self.size == 1:
            return module
        self.device = device
        # Without device_ids, DDP leaves the targets on the CPU.
        return DistributedDataParallel(
            module, process_group=self._steps, gradient_as_bucket_view=True, find_unused_parameters=unused_parameters
        )

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values, group=self._steps)
        return values

    @property
    def on_gpus(self) -> bool:
        return self.device is not None and self.device.type == "cuda"

    @cached_property
    def _steps(self) -> Any:
        """Has PyTorch's own time limits, which catch a machine that falls silent."""
        return dist.new_group(backend="nccl" if self.on_gpus else "gloo")


@contextmanager
def teamwork(store_file: str | None = None) -> Iterator[Team]:
    """Joins the job that this process is a rank of, if any. The ranks meet in `store_file`, or in torchrun's store."""
    if _current or placement().size == 1:
        yield _current[0] if _current else Team()
        return
    store, control = _join(store_file)
    team = Team(dist.get_rank(), dist.get_world_size(), control)
    # The store outlives a restart, and with it the last attempt's messages.
    said = dist.PrefixStore(team.from_first(lambda: uuid.uuid4().hex), store)

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING or said.add(record.getMessage(), 1) == 1

    LOGGER.addFilter(is_news)
    _current.append(team)
    try:
        yield team
    except Exception as error:
        if team.on_gpus:  # NCCL would wait for the step that this rank has left
            atexit.unregister(dist.destroy_process_group)
        if isinstance(error, UserError | OSError):
            raise _first_failure(said, str(error)) from None
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower()):
            cause = str(error).partition("\n")[0]
            raise _first_failure(said, f"Lost contact with another rank; resume=True goes on. ({cause})") from None
        raise
    finally:
        _current.clear()
        LOGGER.removeFilter(is_news)


@cache
def _join(store_file: str | None) -> tuple[Any, Any]:
    rank, size, *_ = placement()
    store = dist.FileStore(store_file, size) if store_file else next(dist.rendezvous("env://"))[0]
    store = dist.PrefixStore("remotedet", store)
    if not dist.is_initialized():
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        atexit.register(dist.destroy_process_group)
    return store, dist.new_group(backend="gloo", timeout=PATIENCE)


def _first_failure(said: Any, message: str) -> UserError:
    """One rank's failure makes the others fail too. The first to come here gets to tell its cause."""
    with suppress(RuntimeError):  # the store may have gone with the rank that held it
        mine = f"{dist.get_rank()} {message}"
        first = said.compare_set("failure", "", mine.encode(errors="backslashreplace")).decode()
        rank, _, cause = first.partition(" ")
        if int(rank) != dist.get_rank():
            return ReportedElsewhereError(cause)
    return UserError(message)
