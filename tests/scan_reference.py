"""The float64 loop that every back end of the scan must match."""

import torch
import torch.nn.functional as F

from remotedet.ops import selective_scan

NAMES = ("y", "u", "delta", "A", "B", "C")


def make_inputs(batch=2, count=2, length=70, channels=64, states=16, softplus=False):
    torch.manual_seed(0)
    raw = torch.randn(batch, count, length, channels) * 3 - 2
    return [
        torch.randn(batch, length, channels),
        raw if softplus else F.softplus(raw),
        -torch.empty(count, channels, states).uniform_(-3, 3).exp(),
        torch.randn(batch, count, length, states),
        torch.randn(batch, count, length, states),
        torch.rand(count, length).argsort(1),
    ]


def recur(decays, drives):
    states = drives.copy()
    for t in range(1, len(states)):
        states[t] += decays[t] * states[t - 1]
    return states


class Recurrence(torch.autograd.Function):
    """The plain loop over axis 0 and its adjoint, in NumPy, since autograd takes minutes over 65,536 steps."""

    @staticmethod
    def forward(ctx, decays, drives):
        states = torch.from_numpy(recur(decays.numpy(), drives.numpy()))
        ctx.save_for_backward(decays, states)
        return states

    @staticmethod
    def backward(ctx, grad_states):
        decays, states = ctx.saved_tensors
        grad_drives = torch.from_numpy(recur(decays.roll(-1, 0).flip(0).numpy(), grad_states.flip(0).numpy())).flip(0)
        return grad_drives * torch.cat([torch.zeros_like(states[:1]), states[:-1]]), grad_drives


def float64_loop(u, delta, A, B, C, routes, softplus=False, merge=False):
    u, delta, A, B, C = (tensor.double() for tensor in (u, delta, A, B, C))
    delta = F.softplus(delta) if softplus else delta
    per_route = []
    for k, route in enumerate(routes):
        step = delta[:, k, route, :, None]
        decays, drives = (step * A[k]).exp(), step * B[:, k, route, None] * u[:, route, :, None]
        states = Recurrence.apply(decays.transpose(0, 1), drives.transpose(0, 1)).transpose(0, 1)
        per_route.append((states * C[:, k, route, None]).sum(-1)[:, route.argsort()])
    y = torch.stack(per_route, 1)
    return y.sum(1) if merge else y


def output_and_gradients(scan, inputs, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:5]]
    y = scan(*leaves, inputs[5], **options)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y.detach(), *torch.autograd.grad(y, leaves, weights)


def assert_matches_loop(inputs, backend, tolerance=1e-5, **options):
    results = output_and_gradients(selective_scan, inputs, backend=backend, **options)
    answers = output_and_gradients(float64_loop, [tensor.cpu() for tensor in inputs], **options)
    for name, result, wanted in zip(NAMES, results, answers, strict=True):
        assert result.shape == wanted.shape, name
        allowed = max(tolerance, torch.finfo(result.dtype).eps) * wanted.abs().max().item() + 1e-25
        assert (result.cpu().double() - wanted).abs().max() <= allowed, name
