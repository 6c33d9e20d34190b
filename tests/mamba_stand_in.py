"""A plain loop in place of mamba-ssm's CUDA extension."""

from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F


class StandIn:
    """Has the arguments, demands and results of `selective_scan_cuda` in mamba-ssm 2.3.2."""

    def __init__(self):
        self.calls = 0

    def loop(self, u, delta, A, B, C, softplus):
        self.calls += 1
        (batch, channels, length), groups = u.shape, B.shape[1]
        assert delta.shape == u.shape and B.shape == C.shape == (batch, groups, A.shape[1], length)
        assert len(A) == channels and A.dtype == torch.float32
        assert all(x.dtype == u.dtype and (x.stride(-1) == 1 or length == 1) for x in (u, delta, B, C))
        B, C = (x.repeat_interleave(channels // groups, 1) for x in (B, C))
        step, state, outputs = F.softplus(delta) if softplus else delta, 0, []
        for t in range(length):
            state = (step[..., t, None] * A).exp() * state + (step * u)[..., t, None] * B[..., t]
            outputs.append((state * C[..., t]).sum(2))
        return torch.stack(outputs, 2).to(u.dtype)

    def fwd(self, u, delta, A, B, C, D, z, delta_bias, softplus):
        assert D is z is delta_bias is None
        x = torch.full((*u.shape[:2], (u.shape[2] + 2047) // 2048, 2 * A.shape[1]), 7.0)
        return [self.loop(u, delta, A, B, C, softplus), x]

    def bwd(self, u, delta, A, B, C, D, z, delta_bias, dout, x, out, dz, softplus, recompute_out_z):
        assert D is z is delta_bias is out is dz is None and recompute_out_z is False
        assert x.is_contiguous() and (x == 7).all() and dout.dtype == u.dtype and dout.stride(-1) == 1

        def differentiate():
            leaves = [tensor.detach().requires_grad_() for tensor in (u, delta, A, B, C)]
            return torch.autograd.grad(self.loop(*leaves, softplus), leaves, dout)

        with ThreadPoolExecutor(1) as pool:  # Inside an operator, this thread has no autograd.
            return [*(gradient.contiguous() for gradient in pool.submit(differentiate).result()), None, None]
