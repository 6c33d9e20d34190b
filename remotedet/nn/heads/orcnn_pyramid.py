"""The feature pyramid network (Lin et al., CVPR 2017)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class Pyramid(nn.Module):
    """From (B, C, H, W) maps whose strides double, to as many of one width."""

    def __init__(self, channels: Sequence[int], width: int, norm: bool) -> None:
        super().__init__()
        layer = Conv if norm else _plain_conv
        self.laterals = nn.ModuleList(layer(each, width, 1) for each in channels)
        self.outputs = nn.ModuleList(layer(width, width, 3) for _ in channels)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        merged = [lateral(level) for lateral, level in zip(self.laterals, levels, strict=True)]
        for finer in reversed(range(len(merged) - 1)):
            merged[finer] = merged[finer] + F.interpolate(merged[finer + 1], scale_factor=2.0)
        return [output(level) for output, level in zip(self.outputs, merged, strict=True)]


def _plain_conv(channels: int, width: int, kernel: int) -> nn.Conv2d:
    conv = nn.Conv2d(channels, width, kernel, padding=kernel // 2)
    nn.init.xavier_uniform_(conv.weight)
    nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv
