"""The scan in plain PyTorch, for any device.

Routes are cut into chunks, and all chunks advance together, so Python loops CHUNK times whatever the length.
A first sweep finds what each chunk adds to the state, a doubling scan links the chunks, and a second sweep
starts each from its true state. Decays are only ever multiplied, so underflow is harmless.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK = 32
# The backward pass takes the channels in slices that hold at most this many recomputed states.
MAX_LIVE_STATES = 2**26


class _Visits(NamedTuple):
    """The inputs in route order, shaped to broadcast against states of (batch, K, chunks, D, N)."""

    step: Tensor  # (CHUNK, batch, K, chunks, D, 1)
    drive: Tensor  # step * u
    A: Tensor  # (K, 1, D, N)
    B: Tensor  # (CHUNK, batch, K, chunks, 1, N)
    C: Tensor

    def decay(self, t: int) -> Tensor:
        return (self.step[t] * self.A).exp_()

    def advance(self, state: Tensor, t: int) -> Tensor:
        return self.decay(t).mul_(state).addcmul_(self.drive[t], self.B[t])

    def chunk_decay(self) -> Tensor:
        return (self.step.sum(0) * self.A).exp_()

    def channels(self, span: slice) -> "_Visits":
        return self._replace(step=self.step[..., span, :], drive=self.drive[..., span, :], A=self.A[..., span, :])


def checkpoint_shape(batch: int, routes: int, length: int, channels: int, states: int) -> tuple[int, ...]:
    return batch, routes, (length + CHUNK - 1) // CHUNK, channels, states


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
    u, delta, A, B, C = (tensor.to(y.dtype) for tensor in (u, delta, A, B, C))
    visits = _visits(u, F.softplus(delta) if softplus else delta, A, B, C, routes)
    state = u.new_zeros(())
    for t in range(CHUNK):
        state = visits.advance(state, t)
    state = _entering_states(visits.chunk_decay(), state)
    if checkpoints is not None:
        checkpoints.copy_(state)
    outputs = []
    for t in range(CHUNK):
        state = visits.advance(state, t)
        outputs.append((state * visits.C[t]).sum(-1))
    per_route = _to_pixels(torch.stack(outputs), routes)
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
    u, delta, A, B, C, grad_y = (tensor.to(checkpoints.dtype) for tensor in (u, delta, A, B, C, grad_y))
    step = F.softplus(delta) if softplus else delta
    visits = _visits(u, step, A, B, C, routes)
    grad_y = _to_chunks(grad_y[:, None] if grad_y.ndim == 3 else grad_y, routes)[..., None]
    grads = _Visits(*(torch.zeros_like(tensor) for tensor in visits))
    width = max(1, MAX_LIVE_STATES // (CHUNK * checkpoints[..., 0, :].numel()))
    for first in range(0, u.shape[2], width):
        span = slice(first, first + width)
        _add_gradients(grads.channels(span), visits.channels(span), checkpoints[..., span, :], grad_y[..., span, :])

    grad_drive = _to_pixels(grads.drive[..., 0], routes)
    grad_delta = _to_pixels(grads.step[..., 0], routes).addcmul_(grad_drive, u[:, None])
    if softplus:
        grad_delta *= delta.sigmoid()
    grad_B, grad_C = (_to_pixels(tensor[..., 0, :], routes) for tensor in (grads.B, grads.C))
    return (grad_drive * step).sum(1), grad_delta, grads.A[:, 0], grad_B, grad_C


def _add_gradients(grads: _Visits, visits: _Visits, checkpoints: Tensor, grad_y: Tensor) -> None:
    # The state's gradient follows the same recurrence as the state, from the far end.
    grad_state = torch.zeros_like(checkpoints)
    for t in reversed(range(CHUNK)):
        grad_state.addcmul_(grad_y[t], visits.C[t]).mul_(visits.decay(t))
    grad_state = _entering_states(visits.chunk_decay().flip(2), grad_state.flip(2)).flip(2)

    states = [checkpoints]
    for t in range(CHUNK):
        states.append(visits.advance(states[-1], t))
    for t in reversed(range(CHUNK)):
        grads.C[t].add_((states.pop() * grad_y[t]).sum(-2, keepdim=True))
        grad_state.addcmul_(grad_y[t], visits.C[t])
        grads.B[t].add_((grad_state * visits.drive[t]).sum(-2, keepdim=True))
        grads.drive[t] = (grad_state * visits.B[t]).sum(-1, keepdim=True)
        grad_state *= visits.decay(t)
        grad_exponent = grad_state * states[-1]
        grads.step[t] = (grad_exponent * visits.A).sum(-1, keepdim=True)
        grads.A.add_((grad_exponent * visits.step[t]).sum((0, 2))[:, None])


def _entering_states(decay: Tensor, added: Tensor) -> Tensor:
    """The state before each chunk, given how each scales the state and what it adds. Overwrites both."""
    reach = 1
    while reach < added.shape[2]:
        added[:, :, reach:] += decay[:, :, reach:] * added[:, :, :-reach]
        decay[:, :, reach:] = decay[:, :, reach:] * decay[:, :, :-reach]
        reach *= 2
    return torch.cat([torch.zeros_like(added[:, :, :1]), added[:, :, :-1]], dim=2)


def _visits(u: Tensor, step: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor) -> _Visits:
    step, u, B, C = (_to_chunks(tensor, routes) for tensor in (step, u[:, None], B, C))
    return _Visits(step[..., None], (step * u)[..., None], A[:, None], B[..., None, :], C[..., None, :])


def _to_chunks(pixels: Tensor, routes: Tensor) -> Tensor:
    """(batch, K or 1, L, width) to (CHUNK, batch, K, chunks, width). The padding's zero steps change no state."""
    count, length = routes.shape
    route = torch.arange(count, device=routes.device)[:, None]
    ordered = F.pad(pixels.expand(-1, count, -1, -1)[:, route, routes], (0, 0, 0, -length % CHUNK))
    return ordered.unflatten(2, (-1, CHUNK)).movedim(3, 0)


def _to_pixels(chunks: Tensor, routes: Tensor) -> Tensor:
    route = torch.arange(len(routes), device=routes.device)[:, None]
    return chunks.movedim(0, 3).flatten(2, 3)[:, route, routes.argsort(1)]
