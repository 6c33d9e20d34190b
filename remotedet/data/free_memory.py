"""The memory that this process can still take. psutil alone does not see a container's or a Slurm job's limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which cgroup v2 leaves unnamed: the limit's file, and the statistics of what cannot be dropped.
FILES = {"": ("memory.max", ("anon", "shmem")), "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem"))}


def free_memory() -> int:
    machine = psutil.virtual_memory()
    return max(min([machine.available, *_room_in_groups(machine.total)]), 0)


def _room_in_groups(total: int) -> Iterator[int]:
    for line in OWN_GROUPS.read_text(errors="replace").splitlines() if OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in FILES:
            (limit_file, held), own = FILES[controller], Path(path.lstrip("/"))
            for group in (GROUPS / controller / part for part in (own, *own.parents)):
                with suppress(OSError, ValueError):  # a container hides the outer groups, and no limit reads "max"
                    if (limit := int((group / limit_file).read_text())) < total:
                        statistics = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                        yield limit - sum(int(statistics.get(name, 0)) for name in held)
