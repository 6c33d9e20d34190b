"""Cross-modal Fusion Mamba (Eq. 3-10 of the RemoteDet-Mamba paper)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from remotedet.nn.s6 import S6
from remotedet.ops import selective_scan

DIRECTIONS = {"cfm": 4, "biscan": 2}


def raster_routes(height: int, width: int, directions: int, device: torch.device) -> Tensor:
    """Along the rows, forward and back; then along the columns, forward and back."""
    rows = torch.arange(height * width, device=device)
    columns = rows.view(height, width).T.flatten()
    return torch.stack([rows, rows.flip(0), columns, columns.flip(0)][:directions])


class SelectiveScan2d(S6):
    """One S6 block a direction, summed (Eq. 5-7)."""

    def __init__(self, channels: int, states: int, directions: int) -> None:
        super().__init__(channels, states, directions, math.ceil(channels / 16))

    def forward(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        u = x.reshape(batch, -1, channels)  # (B, L, D)
        step, B, C = self.selected(u).transpose(1, 2).split(self.sizes, dim=3)  # (B, K, L, R or N)
        delta = F.pad(step, (0, 1), value=1.0) @ self.step_terms()  # (B, K, L, D)
        routes = raster_routes(height, width, self.directions, x.device)
        y = selective_scan(u, delta, -self.log_decay.exp(), B, C, routes, softplus=True, merge=True)
        return self.with_skip(y, u).view_as(x)


class ModalityBranch(nn.Module):
    """The layers of a fusion block that belong to one modality. Maps are (B, H, W, C)."""

    def __init__(self, channels: int, ffn_ratio: int) -> None:
        super().__init__()
        self.project_in = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, channels))
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        out, contract = nn.Linear(channels, channels), nn.Linear(channels * ffn_ratio, channels)
        self.project_out = nn.Sequential(nn.LayerNorm(channels), out)
        self.ffn = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, channels * ffn_ratio), nn.GELU(), contract)
        # Start close to the identity, so that untrained fusion does not drown the streams.
        for layer in (out, contract):
            nn.init.normal_(layer.weight, std=0.05 / math.sqrt(layer.in_features))
            nn.init.zeros_(layer.bias)

    def embed(self, x: Tensor) -> Tensor:
        x = self.project_in(x).permute(0, 3, 1, 2)  # Eq. 3
        return F.silu(self.depthwise(x)).permute(0, 2, 3, 1)  # Eq. 4

    def forward(self, x: Tensor, fused: Tensor) -> Tensor:
        x = x + self.project_out(fused)  # Eq. 8
        return x + self.ffn(x)  # Eq. 9-10


class CFM(nn.Module):
    """Scans the sum of all streams and adds the result back to each."""

    def __init__(
        self, channels: int, modalities: Sequence[str], directions: int, states: int = 16, ffn_ratio: int = 4
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleDict({modality: ModalityBranch(channels, ffn_ratio) for modality in modalities})
        self.scan = SelectiveScan2d(channels, states, directions)

    def forward(self, streams: list[Tensor]) -> list[Tensor]:
        pairs: list = [
            (branch, x.permute(0, 2, 3, 1)) for branch, x in zip(self.branches.values(), streams, strict=True)
        ]
        first, *others = (branch.embed(x) for branch, x in pairs)
        fused = self.scan(sum(others, first))  # (B, H, W, C)
        return [branch(x, fused).permute(0, 3, 1, 2) for branch, x in pairs]
