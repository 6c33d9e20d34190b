"""Launches the kernels that are built on `tap_rows`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remotedet.ops import tap_rows
from remotedet.ops.compilation import compile_worker
from remotedet.ops.threads import run_on_threads


def suits_kernels(x: Tensor) -> bool:
    """The kernels read raw memory, which a tracer cannot follow."""
    tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not tracing and x.is_cpu and x.dtype != torch.float64 and x.numel() > 0


def job_type(*names: str) -> np.dtype:
    """A record of sizes and addresses. `next_task` and `next_thread` are the addresses of two counters."""
    return np.dtype([(name, np.int64) for name in ("tasks", "next_task", "next_thread", *names)])


def launch(worker: Callable[[Any], None], kind: np.dtype, tasks: int, **fields: int | Tensor) -> None:
    """Tensors must be contiguous, and are passed by address. A field that is left out is zero."""
    counters = torch.zeros(2, dtype=torch.int64, device="cpu")
    job = np.zeros(1, kind)
    for name, value in {"tasks": tasks, "next_task": counters[0], "next_thread": counters[1], **fields}.items():
        job[name] = value.data_ptr() if isinstance(value, Tensor) else value
    run_on_threads(compile_worker(worker, kind, tap_rows).address, job.ctypes.data, threads_for(tasks))


def threads_for(tasks: int) -> int:
    return min(torch.get_num_threads(), tasks)
