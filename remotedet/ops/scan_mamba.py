"""The scan on mamba-ssm's CUDA kernel, which needs every input copied into route order, channels first.

The kernel's result has the type of its inputs and could overflow float16, so it is always given float32.
"""

import selective_scan_cuda  # Not through `mamba_ssm`, which may import without its kernel, or fail with it.
import torch
from torch import Tensor

CHUNK = 2048  # The kernel's own
# Builds later than 2.3.2 register the same two functions as operators.
kernel = selective_scan_cuda if hasattr(selective_scan_cuda, "fwd") else torch.ops.selective_scan


def checkpoint_shape(batch: int, routes: int, length: int, channels: int, states: int) -> tuple[int, ...]:
    return batch, routes * channels, (length + CHUNK - 1) // CHUNK, 2 * states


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
    output, states = kernel.fwd(*_arguments(u, delta, A, B, C, routes), softplus)
    if checkpoints is not None:
        checkpoints.copy_(states)
    per_route = _to_pixels(output, routes)
    y.copy_(per_route.sum(1) if y.ndim == 3 else per_route)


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
    arguments, grad_output = _arguments(u, delta, A, B, C, routes), _to_routes(grad_y, routes).flatten(1, 2)
    gradients = kernel.bwd(*arguments, grad_output, checkpoints, None, None, softplus, False)
    grad_u, grad_delta, grad_B, grad_C = (_to_pixels(gradients[index], routes) for index in (0, 1, 3, 4))
    return grad_u.sum(1), grad_delta, gradients[2].view(A.shape), grad_B, grad_C


def _arguments(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor) -> tuple[Tensor | None, ...]:
    """Each route is one of the kernel's groups of channels. Its skip, gate and bias go unused."""
    u, delta, B, C = (_to_routes(tensor, routes) for tensor in (u, delta, B, C))
    return u.flatten(1, 2), delta.flatten(1, 2), A.float().flatten(0, 1).contiguous(), B, C, None, None, None


def _to_routes(pixels: Tensor, routes: Tensor) -> Tensor:
    """(batch, [K,] L, width) to (batch, K, width, L)."""
    if pixels.ndim == 3:
        pixels = pixels[:, None].expand(-1, len(routes), -1, -1)
    return pixels.mT.gather(3, routes[:, None].expand(pixels.mT.shape)).float().contiguous()


def _to_pixels(visits: Tensor, routes: Tensor) -> Tensor:
    visits = visits.view(len(visits), len(routes), -1, routes.shape[1]).mT
    order = torch.arange(routes.shape[1], device=routes.device).expand_as(routes)
    visit_of = torch.empty_like(routes).scatter_(1, routes, order)
    return visits.gather(2, visit_of[..., None].expand(visits.shape))
