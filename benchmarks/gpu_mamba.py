"""The peer on a GPU: mamba-ssm's kernel in the inputs' own type, fed by transposes and flips as vision Mambas do."""

from typing import Any

import torch
from torch import Tensor

from remotedet.ops.scan_mamba import kernel


class MambaKernel(torch.autograd.Function):
    """u and delta are (batch, K * D, L), A is (K * D, N), and B and C are (batch, K, N, L)."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        output, states = kernel.fwd(*inputs, None, None, None, True)
        ctx.save_for_backward(*inputs, states)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        *inputs, states = ctx.saved_tensors
        return tuple(
            kernel.bwd(*inputs, None, None, None, grad_output.contiguous(), states, None, None, True, False)[:5]
        )


def in_route_order(height: int, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> list[Tensor]:
    def rows(x: Tensor) -> Tensor:
        return x.mT

    def columns(x: Tensor) -> Tensor:
        return x.unflatten(1, (height, -1)).permute(0, 3, 2, 1).flatten(2)

    def stack(across: Tensor, back: Tensor, down: Tensor, up: Tensor) -> Tensor:
        return torch.stack([across, back.flip(2), down, up.flip(2)], 1).contiguous()

    delta, B, C = (
        stack(*(order(part) for order, part in zip((rows, rows, columns, columns), x.unbind(1), strict=True)))
        for x in (delta, B, C)
    )
    across, down = rows(u).contiguous(), columns(u)
    return [stack(across, across, down, down).flatten(1, 2), delta.flatten(1, 2), A.flatten(0, 1), B, C]


def mamba_scan(height: int, *inputs: Tensor) -> Tensor:
    """The four raster routes, with the softplus, merged."""
    across, back, down, up = MambaKernel.apply(*in_route_order(height, *inputs[:5])).unflatten(1, (4, -1)).unbind(1)
    vertical = (down + up.flip(2)).unflatten(2, (-1, height)).mT.flatten(2)
    return (across + back.flip(2) + vertical).mT.contiguous()
