"""The parameters of Mamba's S6 block, one set for each direction of a scan."""

import math

import torch
from torch import Tensor, nn


class S6(nn.Module):
    undecayed: tuple[str, ...] = ("log_decay", "skip", "step_bias")

    def __init__(self, channels: int, states: int, directions: int, rank: int) -> None:
        super().__init__()
        self.directions, self.sizes = directions, (rank, states, states)
        self.select = nn.Linear(channels, directions * sum(self.sizes), bias=False)
        self.step_weight = nn.Parameter(torch.empty(directions, rank, channels).uniform_(-1, 1) / math.sqrt(rank))
        steps = torch.empty(directions, 1, channels).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        self.step_bias = nn.Parameter(steps.expm1().log())  # softplus turns it back into `steps`
        self.log_decay = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(directions, channels, 1))
        self.skip = nn.Parameter(torch.ones(directions, channels))

    def selected(self, u: Tensor) -> Tensor:
        """Each direction's low-rank step, B and C: (..., K, R + 2N)."""
        return self.select(u).unflatten(-1, (self.directions, -1))

    def step_terms(self) -> Tensor:
        """The bias rides in the product as one more rank, which saves a pass over the largest tensor of a scan."""
        return torch.cat([self.step_weight, self.step_bias], 1)

    def with_skip(self, y: Tensor, u: Tensor) -> Tensor:
        return torch.addcmul(y, u, self.skip.sum(0).to(u.dtype))
