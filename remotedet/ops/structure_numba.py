"""The structure-aware scan on the CPU: lays the tensors out for the fused kernels, and launches those."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from remotedet.ops.serpentine import NEIGHBOURS, REACH, STARTS
from remotedet.ops.simd import LANES
from remotedet.ops.structure_kernels import BACKWARD_PLANES, FORWARD_PLANES, JOB, worker
from remotedet.ops.tap_jobs import launch, threads_for
from remotedet.ops.tap_rows import VECTOR

MIN_TASKS = 8  # Routes are shared out until there are this many. It is fixed, so that the thread count changes no bit.


def fused_scan(u: Tensor, selected: Tensor, step_terms: Tensor, A: Tensor, taps: Tensor) -> Tensor:
    channels, (count, _, states) = u.shape[3], A.shape
    terms = torch.cat([step_terms.float(), A.float().mT, taps.float().T.expand(count, -1, -1)], 1)
    if spare := -channels % LANES:
        u, terms = F.pad(u, (0, spare)), F.pad(terms, (0, spare))
    terms = terms.unflatten(2, (-1, LANES)).transpose(1, 2)
    y = _FusedScan.apply(*(tensor.float().contiguous() for tensor in (u, selected, terms)), states)
    return y[..., :channels] if spare else y


class _FusedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, selected: Tensor, terms: Tensor, states: int) -> Tensor:
        ctx.save_for_backward(u, selected, terms)
        ctx.states = states
        return _run(u, selected, terms, states)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        u, selected, terms = ctx.saved_tensors
        grad_selected, grad_terms = u.new_empty(terms.shape[1], *selected.shape), u.new_zeros(len(u), *terms.shape)
        gradients = {"grad_y": grad_y.contiguous(), "grad_selected": grad_selected, "grad_terms": grad_terms}
        return _run(u, selected, terms, ctx.states, **gradients), _total(grad_selected), _total(grad_terms), None


def _total(parts: Tensor) -> Tensor:
    return parts[0] if len(parts) == 1 else parts.sum(0)


def _run(u: Tensor, selected: Tensor, terms: Tensor, states: int, **gradients: Tensor) -> Tensor:
    (batch, height, width, _), (count, blocks), columns = u.shape, terms.shape[:2], selected.shape[4]
    groups = min(count, math.ceil(MIN_TASKS / (batch * blocks)))
    tasks = batch * groups * blocks
    cells = (height + 2 * REACH) * (width + 2 * REACH) + 2 * REACH | 1  # odd, to spread the planes over the cache
    planes = (BACKWARD_PLANES if gradients else FORWARD_PLANES) + math.ceil(columns / LANES)
    out, scratch = u.new_zeros(groups, *u.shape), u.new_empty(threads_for(tasks), planes * cells, LANES)
    launch(
        worker,
        JOB,
        tasks,
        u=u,
        selected=selected,
        terms=terms,
        frames=_frames(height, width),
        out=out,
        scratch=scratch,
        scratch_stride=planes * cells * VECTOR,
        cells=cells,
        batch=batch,
        length=height * width,
        route_count=count,
        blocks=blocks,
        rank=columns - 2 * states,
        states=states,
        groups=groups,
        **gradients,
    )
    return _total(out)


@functools.lru_cache(64)
def _frames(height: int, width: int) -> Tensor:
    frames = []
    for start in STARTS:
        down, right = -1 if start.bottom else 1, -1 if start.right else 1
        origin = start.bottom * (height - 1) * width + start.right * (width - 1)
        order = -1 if start.by_columns else 1
        (lines, length), (across, along) = (height, width)[::order], (down * width, right)[::order]
        moves = [(dy * down, dx * right)[::order] for dy, dx in NEIGHBOURS]
        offsets = [(line * (length + REACH) + cell) * VECTOR for line, cell in moves]
        frames.append([lines, length, origin, across, along, *offsets, *(-offset for offset in offsets)])
    return torch.tensor(frames, device="cpu")
