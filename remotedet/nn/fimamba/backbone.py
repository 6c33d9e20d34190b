"""FI-MambaNet as a plain module, for other detectors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from remotedet.nn.fimamba.stage import BlockOptions, FIStage
from remotedet.nn.fused_conv import adopt_conv_blocks


class FIMambaNet(nn.Module):
    """Turns (B, C, H, W) images into maps at strides 4, 8, 16 and 32. The defaults are scale s of fimamba.yaml.

    `options` are those of BlockOptions.
    """

    def __init__(
        self,
        in_channels: int = 3,
        widths: Sequence[int] = (32, 64, 128, 256),
        depths: Sequence[int] = (4, 14, 22, 4),
        stem_width: int = 16,
        **options: Any,
    ) -> None:
        super().__init__()
        block = BlockOptions.named(**options)
        self.widths = tuple(widths)
        self.stem = Conv(in_channels, stem_width, 3, 2)
        sizes = zip((stem_width, *widths[:-1]), widths, depths, strict=True)
        self.stages = nn.ModuleList(FIStage(*size, block) for size in sizes)
        adopt_conv_blocks(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images.contiguous(memory_format=torch.channels_last))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
