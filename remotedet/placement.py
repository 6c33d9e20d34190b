"""This process's place in a job of several, as torchrun states it in the environment. Needs no torch."""

import os
from typing import NamedTuple

VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


class Placement(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on this machine
    local_size: int = 1


def placement() -> Placement:
    if not all(name in os.environ for name in VARIABLES):
        return Placement()
    return Placement(*(int(os.environ[name]) for name in VARIABLES))


def leave_job() -> None:
    """From here on, this process works as if it had been started alone."""
    for name in VARIABLES:
        os.environ.pop(name, None)
