"""The peer: `remotedet.ops.selective_scan` on mambapy's parallel scan, used as mambapy's own Mamba block uses it."""

import torch
import torch.nn.functional as F
from mambapy.pscan import pscan
from torch import Tensor


def mambapy_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    *,
    softplus: bool = False,
    merge: bool = False,
    backend: str | None = None,
) -> Tensor:
    u, delta, A, B, C = (tensor.float() for tensor in (u, delta, A, B, C))
    if softplus:
        delta = F.softplus(delta)
    outputs = []
    # One route at a time is faster on a CPU than all as a batch, since the states then fit the cache better.
    for k, route in enumerate(routes):
        step, route_u, route_B, route_C = (x.index_select(1, route) for x in (delta[:, k], u, B[:, k], C[:, k]))
        decay = torch.exp(step[..., None] * A[k])  # (batch, L, D, N)
        states = pscan(decay, (step * route_u)[..., None] * route_B[:, :, None])
        outputs.append((states @ route_C[..., None]).squeeze(3).index_select(1, route.argsort()))
    y = torch.stack(outputs, 1)
    return y.sum(1) if merge else y
