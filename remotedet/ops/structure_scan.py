"""The structure-aware scan: selective scans along serpentine routes, whose states are filtered in 2D before C."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from remotedet.ops.backends import backend_for
from remotedet.ops.scan import selective_scan
from remotedet.ops.serpentine import DILATIONS, NEIGHBOURS, STARTS, TAPS, serpentine_routes
from remotedet.ops.structure_numba import fused_scan
from remotedet.ops.structure_onnx import structure_scan_for_onnx
from remotedet.ops.tap_jobs import suits_kernels

LIVE_STATES = 16  # maps of states that the portable form holds at once, unless one route has more
_FIRST_TAPS = [TAPS.index(neighbour) for neighbour in NEIGHBOURS]
_CENTRES = [index for index, tap in enumerate(TAPS) if tap == (0, 0)]


def structure_aware_scan(u: Tensor, selected: Tensor, step_terms: Tensor, A: Tensor, taps: Tensor) -> Tensor:
    """The sum over the first K serpentine routes of `C . filter(states)`, shaped like `u`, (batch, H, W, D).

    `selected` (batch, H, W, K, R + 2N) holds each route's low-rank step, B and C. `step_terms` (K, R + 1, D) holds the
    weights and then the bias that turn that step into delta, before its softplus. `A` (K, D, N) is negative.
    `taps` (D, 27) are three 3x3 kernels, of dilation 1, 3 and 5. States outside the map are zero.
    """
    (count, _, states), rank, channels = A.shape, step_terms.shape[1] - 1, u.shape[3]
    given = selected.shape, step_terms.shape, A.shape, taps.shape
    wanted = (*u.shape[:3], count, rank + 2 * states), (count, rank + 1, channels), (count, channels, states)
    if given != (*wanted, (channels, len(TAPS))) or not 0 < count <= len(STARTS):
        raise ValueError(f"selected, step_terms, A and taps of {list(map(tuple, given))} do not fit {tuple(u.shape)}")
    together = max(LIVE_STATES // states, 1)
    parts = [slice(first, min(first + together, count)) for first in range(0, count, together)]
    backend = backend_for(u)  # chosen here, since the backward pass may recompute on another thread
    if not torch.compiler.is_dynamo_compiling() and torch.onnx.is_in_onnx_export():
        outputs = structure_scan_for_onnx((u, selected, step_terms, A, taps), parts)
    elif backend == "numba" and suits_kernels(u):
        merged = taps[:, _FIRST_TAPS]
        merged[:, NEIGHBOURS.index((0, 0))] = taps[:, _CENTRES].sum(1)
        outputs = [fused_scan(u, selected, step_terms, A, merged)]
    else:
        routes = serpentine_routes(u.shape[1], u.shape[2], count, u.device)
        scan = _recomputing_scan if torch.is_grad_enabled() else _scan_routes
        outputs = [scan(u, selected[:, :, :, k], step_terms[k], A[k], taps, routes[k], backend) for k in parts]
    return sum(outputs[1:], outputs[0])


def _recomputing_scan(*inputs: Any) -> Tensor:
    return checkpoint(_scan_routes, *inputs, use_reentrant=False, preserve_rng_state=False)


def _scan_routes(
    u: Tensor, selected: Tensor, step_terms: Tensor, A: Tensor, taps: Tensor, routes: Tensor, backend: str
) -> Tensor:
    """The portable form. A scan with one state and C = 1 returns that state, so each state gets its own route."""
    (batch, height, width, channels), (count, _, states) = u.shape, A.shape
    step, B, C = selected.flatten(1, 2).transpose(1, 2).split([step_terms.shape[1] - 1, states, states], 3)
    delta = F.pad(step, (0, 1), value=1.0) @ step_terms  # (batch, K, L, D)
    delta = delta[:, :, None].expand(-1, -1, states, -1, -1).flatten(1, 2)
    B, C = (tensor.mT.flatten(1, 2)[..., None] for tensor in (B, C))  # (batch, K * N, L, 1)
    routes = routes[:, None].expand(-1, states, -1).flatten(0, 1)
    A = A.mT.flatten(0, 1)[..., None]
    raw = selective_scan(u.flatten(1, 2), delta, A, B, torch.ones_like(B), routes, softplus=True, backend=backend)
    maps = raw.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
    kernels = taps.to(raw.dtype).reshape(channels, len(DILATIONS), 3, 3).split(1, 1)
    near, *far = (F.conv2d(maps, kernel, None, 1, d, d, channels) for kernel, d in zip(kernels, DILATIONS, strict=True))
    fused = sum(far, near).permute(0, 2, 3, 1).reshape(batch, count * states, -1, channels)
    return (fused * C).sum(1).reshape(u.shape)
