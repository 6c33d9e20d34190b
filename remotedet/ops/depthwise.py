"""Depthwise convolution of channels-last maps, with a kernel for the CPU, where PyTorch's backward pass is very slow.

A row is read in periods: the shortest run of whole pixels that is also whole vectors.
"""

import math
from typing import Any

import numba
import torch
import torch.nn.functional as F
from torch import Tensor

from remotedet.ops.simd import LANES, as_pointer, flush_denormals, load, restore_float_mode, take_ticket
from remotedet.ops.tap_jobs import job_type, launch, suits_kernels
from remotedet.ops.tap_rows import FLOAT, VECTOR, correlate_row, filter_row

BAND = 16  # rows in a task
JOB = job_type(
    *("source", "source_image", "source_row", "offsets", "taps", "weights"),
    *("out", "height", "periods", "blocks", "partner", "sums"),
)


def depthwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1) -> Tensor:
    """`x` is (batch, H, W, C) and `weight` (C, 1, k, k), with k odd. The padding is k // 2 zeros."""
    channels, _, size, _ = weight.shape
    if x.ndim != 4 or weight.shape != (x.shape[3], 1, size, size) or size % 2 == 0:
        raise ValueError(f"a kernel of {tuple(weight.shape)} does not fit maps of {tuple(x.shape)}")
    if not suits_kernels(x):
        return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, size // 2, groups=channels).permute(0, 2, 3, 1)
    terms = F.pad(weight.flatten(1), (0, 1)) if bias is None else torch.cat([weight.flatten(1), bias[:, None]], 1)
    width = x.shape[2]
    spare = -width % (math.lcm(channels, LANES) // channels)
    y = _Depthwise.apply((F.pad(x, (0, 0, 0, spare)) if spare else x).float(), terms.float(), bias is not None)
    return (y[:, ::stride, :width:stride] if spare or stride > 1 else y).to(x.dtype)


class _Depthwise(torch.autograd.Function):
    """`terms` is (C, k * k + 1): the taps, then the bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, terms: Tensor, biased: bool) -> Tensor:
        ctx.save_for_backward(x, terms)
        ctx.biased = biased
        return _filter(x, terms, None)[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor, None]:
        x, terms = ctx.saved_tensors
        grad_x, mirrored = _filter(grad_y, F.pad(terms[:, :-1].flip(1), (0, 1)), x.contiguous())
        grad_terms = F.pad(mirrored.flip(1), (0, 1))
        if ctx.biased:
            grad_terms[:, -1] = grad_y.sum((0, 1, 2))
        return grad_x, grad_terms, None


def _filter(x: Tensor, terms: Tensor, partner: Tensor | None) -> tuple[Tensor, Tensor]:
    """The filtered map, and for each tap the product of `partner` with what that tap reads, summed over the map."""
    batch, height, width, channels = x.shape
    taps, period = terms.shape[1] - 1, math.lcm(channels, LANES)
    size, blocks, tasks = math.isqrt(taps), period // LANES, batch * math.ceil(height / BAND)
    source = F.pad(x, (0, 0, *[size // 2] * 4)).contiguous()
    image_step, row_step, pixel_step, _ = (FLOAT * math.prod(source.shape[axis + 1 :]) for axis in range(4))
    reach = torch.arange(size, device="cpu")
    out, sums = x.new_empty(x.shape), x.new_zeros(0 if partner is None else tasks, blocks, taps, LANES)
    launch(
        _worker,
        JOB,
        tasks,
        source=source,
        source_image=image_step,
        source_row=row_step,
        offsets=reach[:, None] * row_step + reach * pixel_step,
        taps=taps,
        weights=terms.repeat(period // channels, 1).unflatten(0, (blocks, LANES)).mT.contiguous(),
        out=out,
        height=height,
        periods=width * channels // period,
        blocks=blocks,
        partner=0 if partner is None else partner,
        sums=sums,
    )
    return out, sums.sum(0).mT.reshape(-1, channels, taps).sum(0)


def _worker(pointer: Any) -> None:
    job = numba.carray(pointer, 1)[0]
    mode = flush_denormals()
    bands, period, taps = (job.height + BAND - 1) // BAND, job.blocks * VECTOR, job.taps
    while True:
        task = take_ticket(job.next_task)
        if task >= job.tasks:
            break
        image, top = task // bands, task % bands * BAND
        for block in range(job.blocks):
            weights = as_pointer(job.weights) + block * (taps + 1) * VECTOR
            sums = as_pointer(job.sums) + (task * job.blocks + block) * taps * VECTOR
            for row in range(top, min(top + BAND, job.height)):
                source = as_pointer(job.source) + (image * job.source_image + row * job.source_row + block * VECTOR)
                at = (image * job.height + row) * job.periods * period + block * VECTOR
                bias = load(weights + taps * VECTOR)
                filter_row(as_pointer(job.out) + at, source, period, job.periods, job.offsets, taps, weights, bias)
                if job.partner:
                    correlate_row(sums, as_pointer(job.partner) + at, source, period, job.periods, job.offsets, taps)
    restore_float_mode(mode)
