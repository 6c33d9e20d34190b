"""Chooses the device, the threads, the precision and the scan's back end."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import psutil
import torch

from remotedet.errors import UserError
from remotedet.ops.backends import choose_backend, using_backend
from remotedet.options import RunOptions, TrainOptions
from remotedet.options.parsers import items
from remotedet.placement import placement

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int
    bf16: bool
    fp16: bool = False
    scan: str | None = None  # the back end; None leaves it to the scan

    def __str__(self) -> str:
        where = f"cpu, {self.threads} threads" if self.device.type == "cpu" else str(self.device)
        precision = "bf16" if self.bf16 else "fp16" if self.fp16 else "fp32"
        return f"{where}, {precision}" + (f", {self.scan} scan" if self.scan else "")

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.fp16 else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.bf16 or self.fp16)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(self.threads)
            if self.device.type == "cuda":  # Triton, NCCL and graphs work on the current device
                stack.enter_context(torch.cuda.device(self.device))
            if self.scan:
                stack.enter_context(using_backend(self.scan))
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise UserError(f"{self.device} ran out of memory. Lower batch=, imgsz= or tile=.") from error


def select_hardware(options: RunOptions, scans: bool = True) -> Hardware:
    """This rank's. An export holds its own scan, so for one `scans` is False."""
    _keep_freed_memory()
    device = _own_device(options.device, isinstance(options, TrainOptions))
    if device.type == "cuda" and placement().size > 1:
        torch.cuda.set_device(device)  # or every rank would also open GPU 0
    bf16 = options.amp and has_native_bf16(device)
    fp16 = options.amp and not bf16 and _has_fast_fp16(device)
    scan = choose_backend(device, options.scan) if scans else None
    return Hardware(device, _own_threads(options.threads), bf16, fp16, scan)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN's own test also passes on processors that only emulate bf16, which is slower than fp32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _has_fast_fp16(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    # The GTX 16 cards have the capability but no tensor cores.
    return torch.cuda.get_device_capability(device)[0] >= 7 and "GTX" not in torch.cuda.get_device_name(device)


def select_devices(name: str | None) -> list[torch.device]:
    if name is None:
        name = "0" if torch.cuda.is_available() else "cpu"
    devices = [_select_device(item) for item in items(name.rstrip(",)"))]
    gpus = {device for device in devices if device.type == "cuda"}
    if len(devices) > 1 and len(gpus) != len(devices) and any(device.type != "cpu" for device in devices):
        raise UserError(f"device={name} is not valid: name different GPUs, such as 0,1.")
    return devices


def _own_device(name: str | None, training: bool) -> torch.device:
    _, size, local_rank, local_size = placement()
    if size == 1:
        return select_devices(name)[0]
    if name in (None, "cuda") and torch.cuda.is_available():
        if torch.cuda.device_count() < local_size:
            raise UserError(f"This machine runs {local_size} ranks, and has only {torch.cuda.device_count()} GPUs.")
        return torch.device("cuda", local_rank)
    devices = select_devices(name)
    if devices[0].type == "cpu" or (len(devices) == 1 and not training):
        return devices[0]
    if devices[0].type != "cuda" or len(devices) != local_size:
        raise UserError(f"device={name} does not name a GPU for each of this machine's {local_size} ranks.")
    return devices[local_rank]


def _select_device(name: str) -> torch.device:
    plain = name.lower()
    if plain == "cpu" or (plain == "mps" and torch.backends.mps.is_available()):
        return torch.device(plain)
    index = "0" if plain == "cuda" else plain.removeprefix("cuda:")
    if index.isdecimal() and int(index) < torch.cuda.device_count():
        return torch.device("cuda", int(index))
    present = ["cpu", *map(str, range(torch.cuda.device_count())), *["mps"] * torch.backends.mps.is_available()]
    raise UserError(f"device={name} is not available. Choose one of: {', '.join(present)}.")


def cores_per_rank(logical: bool = False) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(psutil.cpu_count(logical) or allowed, allowed) // placement().local_size, 1)


def _own_threads(asked: int | None) -> int:
    ranks, default = placement().local_size, torch.get_num_threads()
    if asked:
        return max(asked // ranks, 1)
    if ranks == 1:
        return default
    # A limit of 1 is torchrun's own, which it sets whatever the machine has.
    return cores_per_rank() if default == 1 and "TORCHELASTIC_RUN_ID" in os.environ else min(default, cores_per_rank())


@cache
def _keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh, and the page faults cost about a fifth of a step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
