"""Ultralytics' Conv block, with a faster training step on the CPU."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from remotedet.ops.norm_silu import can_fuse, norm_silu


class FusedConv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return norm_silu(x, self.bn) if self.bn.training and can_fuse(x) else self.act(self.bn(x))


def adopt_conv_blocks(network: nn.Module) -> None:
    """C3 and SPPF build their own Conv blocks, so the blocks are converted afterwards."""
    for module in network.modules():
        if isinstance(module, Conv):
            module.__class__ = FusedConv
            # YOLOv5's settings. Ultralytics' default activation is a global, and its SPPF leaves one out.
            module.act, module.bn.eps, module.bn.momentum = nn.SiLU(), 1e-3, 0.03
