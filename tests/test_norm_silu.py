from copy import deepcopy

import pytest
import torch
from torch import nn

from remotedet.ops.norm_silu import can_fuse, norm_silu


@pytest.mark.parametrize("shape", [(2, 16, 5, 7), (4, 48, 33, 31), (1, 256, 1, 2), (3, 32, 64, 50)])
@pytest.mark.parametrize("centre", [0, 300])
def test_matches_pytorch_in_float64(shape, centre):
    torch.manual_seed(0)
    x = (torch.randn(shape) * 3 + centre).contiguous(memory_format=torch.channels_last).requires_grad_()
    norm = nn.BatchNorm2d(shape[1], eps=1e-3, momentum=0.03)
    nn.init.normal_(norm.weight, std=5)
    nn.init.normal_(norm.bias)
    exact_norm, exact_x, grad = deepcopy(norm).double(), x.detach().double().requires_grad_(), torch.randn(shape)
    assert can_fuse(x)
    y, exact_y = norm_silu(x, norm), nn.functional.silu(exact_norm(exact_x))
    y.backward(grad)
    exact_y.backward(grad.double())
    pairs = [(y, exact_y), (x.grad, exact_x.grad)]
    pairs += [(a.grad, b.grad) for a, b in zip(norm.parameters(), exact_norm.parameters(), strict=True)]
    for ours, exact in [*pairs, *zip(norm.buffers(), exact_norm.buffers(), strict=True)]:
        assert (ours - exact).abs().max() <= (2e-3 if centre else 2e-5) * exact.abs().max()


def test_leaves_other_layouts_to_pytorch():
    last = torch.channels_last
    assert not can_fuse(torch.zeros(2, 16, 4, 4))
    assert not can_fuse(torch.zeros(1, 16, 3, 3).contiguous(memory_format=last))
    assert not can_fuse(torch.zeros(2, 16, 4, 4).contiguous(memory_format=last).bfloat16())
