"""Chooses the device, the threads and the precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import psutil
import torch

from remotedet.errors import UserError
from remotedet.options import RunOptions

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int
    bf16: bool

    def __str__(self) -> str:
        where = f"cpu, {self.threads} threads" if self.device.type == "cpu" else str(self.device)
        return f"{where}, {'bf16' if self.bf16 else 'fp32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise UserError(f"{self.device} ran out of memory. Lower batch= or imgsz=.") from error
        finally:
            torch.set_num_threads(before)


def select_hardware(options: RunOptions) -> Hardware:
    _keep_freed_memory()
    device = _select_device(options.device)
    return Hardware(device, options.threads or torch.get_num_threads(), options.amp and has_native_bf16(device))


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN's own test also passes on processors that only emulate bf16, which is slower than fp32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _select_device(name: str | None) -> torch.device:
    if name is None:
        name = "0" if torch.cuda.is_available() else "cpu"
    plain = name.lower().strip("[]")
    if plain == "cpu" or (plain == "mps" and torch.backends.mps.is_available()):
        return torch.device(plain)
    index = "0" if plain == "cuda" else plain.removeprefix("cuda:")
    if index.isdecimal() and int(index) < torch.cuda.device_count():
        return torch.device("cuda", int(index))
    present = ["cpu", *map(str, range(torch.cuda.device_count())), *["mps"] * torch.backends.mps.is_available()]
    raise UserError(f"device={name} is not available. Choose one of: {', '.join(present)}.")


def lift_thread_limit() -> None:
    """Imported before torch, Ultralytics limits it to one thread."""
    if torch.get_num_threads() == 1:
        torch.set_num_threads(psutil.cpu_count(logical=False) or 1)


@cache
def _keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh, and the page faults cost about a fifth of a step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
