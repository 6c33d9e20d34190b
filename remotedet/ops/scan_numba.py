"""The scan on the CPU: lays the tensors out for the Numba kernels, and launches those."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from remotedet.ops import scan_kernels
from remotedet.ops.compilation import compile_worker
from remotedet.ops.scan_kernels import CHUNK, JOB
from remotedet.ops.simd import LANES, LINE
from remotedet.ops.threads import run_on_threads

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")


def checkpoint_shape(batch: int, routes: int, length: int, channels: int, states: int) -> tuple[int, ...]:
    return batch, routes, (channels + LANES - 1) // LANES, (length + CHUNK - 1) // CHUNK, states, LANES


def forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    softplus: bool,
    y: Tensor,
    checkpoints: Tensor | None,
) -> None:
    job = _describe(u, delta, A, B, C, routes, softplus)
    batch, count, _, channels = delta.shape
    merge = y.ndim == 3
    # One task adds up all the routes of its channels, unless that would leave threads idle.
    merge_in_kernel = merge and batch * job["blocks"] >= torch.get_num_threads()
    shape = job["u" if merge_in_kernel else "delta"].shape
    output = y if y.shape == shape else y.new_empty(shape)
    job.update(y=output, groups=1 if merge_in_kernel else count, checkpoints=0 if checkpoints is None else checkpoints)
    _launch(scan_kernels.forward_worker, job)
    if output is not y:
        output = output[..., :channels]
        # Added in the kernel's order, so that the thread count changes no bit.
        y.copy_(functools.reduce(torch.add, output.unbind(1)) if output.ndim > y.ndim else output)


def backward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    softplus: bool,
    checkpoints: Tensor,
    grad_y: Tensor,
) -> tuple[Tensor, ...]:
    job = _describe(u, delta, A, B, C, routes, softplus)
    batch, (count, channels, states), blocks = len(u), A.shape, job["blocks"]
    # B and C serve all channels, so each group of blocks needs its own copy of their gradients.
    groups = _fewest_even_groups(batch, blocks, torch.get_num_threads())
    checkpoints = checkpoints.float().contiguous()
    grad_u, grad_delta = checkpoints.new_empty(job["u"].shape), job["delta"].new_empty(job["delta"].shape)
    grad_A = checkpoints.new_zeros(batch, count, blocks, states, LANES)
    grad_B, grad_C = (checkpoints.new_zeros(groups * batch, *job["B"].shape[1:]) for _ in range(2))
    job.update(y=_rows(grad_y.float(), LANES), checkpoints=checkpoints, groups=groups)
    job.update(grad_u=grad_u, grad_delta=grad_delta, grad_A=grad_A, grad_B=grad_B, grad_C=grad_C)
    _launch(scan_kernels.backward_worker, job)
    grad_A = grad_A.sum(0).transpose(2, 3).flatten(1, 2)
    grad_B, grad_C = (functools.reduce(torch.add, partial[..., :states].split(batch)) for partial in (grad_B, grad_C))
    return grad_u[..., :channels], grad_delta[..., :channels], grad_A[:, :channels], grad_B, grad_C


def _fewest_even_groups(batch: int, blocks: int, threads: int) -> int:
    """How many groups to cut an image's blocks into, for the busiest thread to have the fewest blocks."""
    return min(range(1, blocks + 1), key=lambda groups: -(-batch * groups // threads) * -(-blocks // groups))


def _rows(tensor: Tensor, multiple: int) -> Tensor:
    """With a contiguous last axis, padded to a multiple. Other strides are free, so most views are not copied."""
    if padding := -tensor.shape[-1] % multiple:
        tensor = F.pad(tensor, (0, padding))
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _describe(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, softplus: bool
) -> dict[str, Any]:
    """The fields of JOB that both kernels read."""
    u, delta = (_rows(tensor if tensor.dtype == torch.bfloat16 else tensor.float(), LANES) for tensor in (u, delta))
    if padding := -A.shape[1] % LANES:
        A = F.pad(A, (0, 0, 0, padding))
    return {
        "u": u,
        "delta": delta,
        "A": A.float().contiguous(),
        "B": _rows(B.float(), LINE),
        "C": _rows(C.float(), LINE),
        "routes": routes,
        "softplus": softplus,
        "batch": u.shape[0],
        "length": u.shape[1],
        "route_count": A.shape[0],
        "blocks": A.shape[1] // LANES,
        "states": A.shape[2],
    }


def _launch(worker: Callable[[Any], None], fields: dict[str, Any]) -> None:
    threads = torch.get_num_threads()
    scratch = torch.zeros(threads, scan_kernels.scratch_bytes(fields["states"]), dtype=torch.uint8, device="cpu")
    counters = np.zeros(2, np.int64)
    job = np.zeros(1, JOB)
    job["scratch"], job["scratch_stride"] = scratch.data_ptr(), scratch.shape[1]
    job["next_thread"], job["next_task"] = counters.ctypes.data, counters.ctypes.data + counters.itemsize
    for name, value in fields.items():
        if JOB[name] == scan_kernels.ROWS:
            item = value.element_size()
            route_stride = value.stride(1) if value.ndim == 4 else 0
            job[name] = (value.data_ptr(), value.stride(0) * item, route_stride * item, value.stride(-2) * item, item)
        else:
            job[name] = value.data_ptr() if isinstance(value, Tensor) else value
    run_on_threads(compile_worker(worker, JOB).address, job.ctypes.data, threads)
