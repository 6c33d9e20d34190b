"""Training-time batch norm and SiLU in one step on the CPU.

Apart, the two take over a quarter of a step and keep two tensors for the backward pass. Together they keep one.
A channels-last map is read as rows of `period` floats: the shortest run of whole pixels that is also whole vectors.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from remotedet.ops.compilation import compile_worker
from remotedet.ops.simd import LANES, flush_denormals, load, multiply_add, restore_float_mode, store, take_ticket
from remotedet.ops.threads import run_on_threads
from remotedet.ops.vector_math import exp_of_negated_magnitude, inlined, sigmoid_of

BLOCK_ROWS = 256  # summed in float32; the blocks are then summed in float64, in an order that threads do not change
MIN_FLOATS_A_THREAD = 1 << 16
MOMENTS, ACTIVATE, GRADIENT_SUMS, GRADIENT = range(4)
MEAN, SCALE, SHIFT, GRADIENT_OFFSET, GRADIENT_SLOPE = range(5)  # rows of the table of per-channel terms
JOB = np.dtype(
    [
        (name, np.int64)
        for name in ("stage", "rows", "period", "shares", "next_share", "table", "sums", "x", "grad_y", "out")
    ]
)


def can_fuse(x: Tensor) -> bool:
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.numel() > x.shape[1]
        and x.numel() % math.lcm(x.shape[1], LANES) == 0
    )


def norm_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """`silu(norm(x))` for a `norm` in training mode, whose running statistics it updates."""
    return _NormSiLU.apply(x, norm.weight, norm.bias, norm)


class _NormSiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        channels = x.shape[1]
        count = x.numel() // channels
        table = np.zeros((5, math.lcm(channels, LANES) // channels, channels), np.float32)
        table[MEAN] = x.detach().numpy()[0, :, 0, 0]  # moments about any sample do not cancel as raw ones do
        offset, square = _sweep(MOMENTS, table, x, x, x) / count
        variance = np.maximum(square - offset**2, 0)
        inverse_deviation = (variance + norm.eps) ** -0.5
        table[MEAN] += offset
        table[SCALE], table[SHIFT] = weight.detach().numpy() * inverse_deviation, bias.detach().numpy()
        unbiased = variance * count / (count - 1)
        for running, new in ((norm.running_mean.numpy(), table[MEAN, 0]), (norm.running_var.numpy(), unbiased)):
            running += norm.momentum * (new - running)
        norm.num_batches_tracked += 1
        y = torch.empty_like(x)
        _sweep(ACTIVATE, table, x, x, y)
        ctx.save_for_backward(x)
        ctx.table, ctx.inverse_deviation, ctx.count = table, inverse_deviation, count
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (x,), table = ctx.saved_tensors, ctx.table
        grad_y, grad_x = grad_y.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        grad_bias, centred = _sweep(GRADIENT_SUMS, table, x, grad_y, grad_x)
        grad_weight = centred * ctx.inverse_deviation
        table[GRADIENT_OFFSET] = grad_bias / ctx.count
        table[GRADIENT_SLOPE] = grad_weight * ctx.inverse_deviation / ctx.count
        _sweep(GRADIENT, table, x, grad_y, grad_x)
        return grad_x, torch.from_numpy(grad_weight).float(), torch.from_numpy(grad_bias).float(), None


def _sweep(stage: int, table: np.ndarray, x: Tensor, grad_y: Tensor, out: Tensor) -> np.ndarray:
    """One pass over the map. Returns the stage's two sums for each channel."""
    period = table[0].size
    rows = x.numel() // period
    blocks = -(-rows // BLOCK_ROWS)
    sums = np.zeros((blocks if stage in (MOMENTS, GRADIENT_SUMS) else 0, 2, *table.shape[1:]), np.float32)
    threads = max(min(torch.get_num_threads(), x.numel() // MIN_FLOATS_A_THREAD), 1)
    next_share = np.zeros(1, np.int64)
    addresses = [array.ctypes.data for array in (next_share, table, sums)] + [t.data_ptr() for t in (x, grad_y, out)]
    job = np.array([(stage, rows, period, threads, *addresses)], JOB)
    run_on_threads(compile_worker(_worker, JOB).address, job.ctypes.data, threads)
    return sums.sum((0, 2), np.float64)


def _worker(pointer: Any) -> None:
    job = numba.carray(pointer, 1)[0]
    mode = flush_denormals()
    rows_a_share = (job.rows + job.shares * BLOCK_ROWS - 1) // (job.shares * BLOCK_ROWS) * BLOCK_ROWS
    for _ in range(job.shares):  # a thread takes more than one share if the others are slow to start
        first = take_ticket(job.next_share) * rows_a_share
        last = min(first + rows_a_share, job.rows)
        _sweep_rows(job.stage, first, last, job.period, job.table, job.sums, job.x, job.grad_y, job.out)
    restore_float_mode(mode)


@inlined
def _sweep_rows(
    stage: int, first: int, last: int, period: int, table: int, sums: int, x: int, grad_y: int, out: int
) -> None:
    width = 4 * period  # bytes
    for row in range(first, last):
        for column in range(0, width, 4 * LANES):
            at, terms = row * width + column, table + column
            total = sums + row // BLOCK_ROWS * 2 * width + column
            centred, scale = load(x + at) - load(terms + MEAN * width), load(terms + SCALE * width)
            if stage == GRADIENT:
                mean_effect = multiply_add(
                    centred, load(terms + GRADIENT_SLOPE * width), load(terms + GRADIENT_OFFSET * width)
                )
                store(out + at, (load(out + at) - mean_effect) * scale)
                continue
            term = centred
            if stage != MOMENTS:
                normed = multiply_add(centred, scale, load(terms + SHIFT * width))
                gate = sigmoid_of(normed, exp_of_negated_magnitude(normed))
                if stage == ACTIVATE:
                    store(out + at, normed * gate)
                    continue
                term = load(grad_y + at) * gate * multiply_add(normed, 1.0 - gate, 1.0)
                store(out + at, term)
            store(total, load(total) + term)
            store(total + width, multiply_add(term, centred, load(total + width)))
