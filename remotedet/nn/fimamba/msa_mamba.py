"""Multi-scale structure-aware Mamba (Eq. 1-9). Maps are (B, H, W, C)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from remotedet.nn.fimamba.convolutions import Dense, Depthwise
from remotedet.nn.s6 import S6
from remotedet.ops.serpentine import TAPS
from remotedet.ops.structure_scan import structure_aware_scan


class StructureAwareSSM(S6):
    """One S6 block a route, summed, with one filter on the states of all (Eq. 7-9)."""

    undecayed = (*S6.undecayed, "tap_logits")

    def __init__(self, channels: int, states: int, directions: int, rank: int) -> None:
        super().__init__(channels, states, directions, rank)
        self.tap_logits = nn.Parameter(torch.zeros(channels, len(TAPS)))

    def forward(self, u: Tensor) -> Tensor:
        A, taps = -self.log_decay.exp(), self.tap_logits.softmax(1)
        return self.with_skip(structure_aware_scan(u, self.selected(u), self.step_terms(), A, taps), u)


class MSAMamba(nn.Module):
    def __init__(self, channels: int, kernels: Sequence[int], directions: int, states: int, expansion: int) -> None:
        super().__init__()
        inner = channels * expansion
        self.local = Dense(channels, 3)
        self.scales = nn.ModuleList(Depthwise(channels, kernel, bias=False) for kernel in kernels)
        self.mix = nn.Linear(len(kernels) * channels, channels)
        self.norm = nn.LayerNorm(channels)
        self.embed, self.gate = (
            nn.Sequential(nn.Linear(channels, inner), Depthwise(inner, 3), nn.SiLU()) for _ in range(2)
        )
        self.ssm = StructureAwareSSM(inner, states, directions, math.ceil(channels / 16))
        self.ssm_norm = nn.LayerNorm(inner)
        self.project = nn.Linear(inner, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.local(x)
        multi = self.mix(torch.cat([scale(x) for scale in self.scales], 3))  # Eq. 1-2
        z = self.norm(multi)  # Eq. 3
        scanned = self.ssm_norm(self.ssm(self.embed(z)))  # Eq. 4
        return self.project(scanned * self.gate(z)) + multi  # Eq. 5-6
