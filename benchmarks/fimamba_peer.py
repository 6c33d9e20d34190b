"""The peer: FI-MambaNet on PyTorch's convolutions and mambapy's parallel scan."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
import torch.nn.functional as F
from mambapy.pscan import pscan
from torch import Tensor

from remotedet.ops.serpentine import DILATIONS, serpentine_routes


@contextmanager
def plain_pytorch() -> Iterator[None]:
    with (
        patch("remotedet.ops.depthwise.suits_kernels", lambda x: False),
        patch("remotedet.nn.fimamba.msa_mamba.structure_aware_scan", mambapy_structure_scan),
    ):
        yield


def mambapy_structure_scan(u: Tensor, selected: Tensor, step_terms: Tensor, A: Tensor, taps: Tensor) -> Tensor:
    (batch, height, width, _), (count, _, states) = u.shape, A.shape
    kernels = taps.repeat_interleave(states, 0).unflatten(1, (-1, 1, 3, 3)).unbind(1)
    y = torch.zeros_like(u)
    for k, route in enumerate(serpentine_routes(height, width, count, u.device)):
        step, B, C = selected[:, :, :, k].flatten(1, 2).split([step_terms.shape[1] - 1, states, states], 2)
        delta = F.softplus(step[:, route] @ step_terms[k, :-1] + step_terms[k, -1])[..., None]
        drive = delta * u.flatten(1, 2)[:, route, :, None] * B[:, route, None]  # (batch, L, D, N)
        raw = pscan(torch.exp(delta * A[k]), drive).index_select(1, route.argsort())
        maps = raw.view(batch, height, width, -1).permute(0, 3, 1, 2)  # channels-last, PyTorch's faster layout
        near, *far = (F.conv2d(maps, w, None, 1, d, d, len(w)) for w, d in zip(kernels, DILATIONS, strict=True))
        for part in far:
            near += part
        y += (near.permute(0, 2, 3, 1).reshape(raw.shape) @ C[..., None]).view_as(y)
    return y
