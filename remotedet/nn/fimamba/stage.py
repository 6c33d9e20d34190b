"""A stage of FI-MambaNet and its blocks (Eq. 13-19)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from remotedet.nn.fimamba.mcsa import MCSA
from remotedet.nn.fimamba.msa_mamba import MSAMamba
from remotedet.nn.row_options import RowOptions

KERNELS = range(1, 32, 2)
MAX_KERNELS = 8
CHOICES: dict[str, Sequence[int]] = {
    "directions": (2, 4, 8),
    "states": range(1, 257),
    "expansion": range(1, 9),
    "downsampled_paths": range(4),
    "heads": range(1, 65),
    "msa_mamba": (True, False),
    "mcsa": (True, False),
}


@dataclass(frozen=True)
class BlockOptions(RowOptions):
    kernels: Sequence[int] = (5, 7, 9, 11)
    directions: int = 8
    states: int = 16
    expansion: int = 2
    downsampled_paths: int = 2
    heads: int = 2
    msa_mamba: bool = True
    mcsa: bool = True

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if type(value) is not type(choices[0]) or value not in choices:
                allowed = f"from {choices[0]} to {choices[-1]}" if isinstance(choices, range) else f"one of {choices}"
                raise ValueError(f"{name} must be {allowed}, not {value!r}")
        kernels = self.kernels if isinstance(self.kernels, list | tuple) else ()
        if not 0 < len(kernels) <= MAX_KERNELS or any(type(size) is not int or size not in KERNELS for size in kernels):
            raise ValueError(
                f"kernels must list 1 to {MAX_KERNELS} odd sizes up to {KERNELS[-1]}, not {self.kernels!r}"
            )
        if not (self.msa_mamba or self.mcsa):
            raise ValueError("a block needs msa_mamba, mcsa or both")


class FIBlock(nn.Module):
    """Maps are (B, H, W, C)."""

    def __init__(self, channels: int, options: BlockOptions) -> None:
        super().__init__()
        mamba = options.kernels, options.directions, options.states, options.expansion
        self.msa_mamba = MSAMamba(channels, *mamba) if options.msa_mamba else nn.Identity()
        self.mcsa = MCSA(channels, options.downsampled_paths, options.heads) if options.mcsa else None
        self.project = nn.Linear(channels, channels)
        if not options.msa_mamba:  # Nothing else bounds the branch, which would compound over a deep stage.
            nn.init.normal_(self.project.weight, std=0.1 / channels**0.5)

    def forward(self, x: Tensor) -> Tensor:
        features = self.msa_mamba(x)
        if self.mcsa is not None:
            features = torch.addcmul(features, features, self.mcsa(x))
        return x + self.project(features)  # Eq. 18, and an identity path


class FIStage(nn.Module):
    """Takes and gives (B, C, H, W) maps."""

    def __init__(self, in_channels: int, channels: int, depth: int, options: BlockOptions, stride: int = 2) -> None:
        super().__init__()
        if channels % 2:
            raise ValueError(f"a stage splits its channels in half, so they cannot be {channels}")
        half = channels // 2
        self.entry = nn.Sequential(Conv(in_channels, channels, 3, stride), Conv(channels, channels, 3))
        # Eq. 15-16. A value gated by its own sigmoid is SiLU.
        self.ffn = nn.Sequential(
            nn.LayerNorm(half), nn.Linear(half, 2 * channels), nn.SiLU(), nn.Linear(2 * channels, half)
        )
        self.blocks = nn.Sequential(*(FIBlock(half, options) for _ in range(depth)))
        self.merge = Conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        first, second = (half.contiguous() for half in self.entry(x).permute(0, 2, 3, 1).chunk(2, 3))  # Eq. 13-14
        joined = torch.cat([self.ffn(first), self.blocks(second)], 3)  # Eq. 17
        return self.merge(joined.permute(0, 3, 1, 2))  # Eq. 19
