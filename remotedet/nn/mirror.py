"""Convolutions whose filters come in mirror-image pairs, so that what is learnt facing left serves facing right."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class MirroredConv2d(nn.Conv2d):
    """`weight` holds the even filters. Each odd one is the mirror image of the one before."""

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.filters(), self.bias)

    def filters(self) -> Tensor:
        weight: Tensor = self.weight
        if self.in_channels == 1:  # its gradient would get another stride on that axis, of which DDP warns
            weight = weight.as_strided(weight.shape, weight.stride())
        twins = weight.flip(3)
        if not self.reads_image:  # its input is in such pairs too, which a mirror swaps
            twins = twins.unflatten(1, (-1, 2)).flip(2).flatten(1, 2)
        return torch.stack([weight, twins], 1).flatten(0, 1).contiguous(memory_format=torch.channels_last)

    @property
    def reads_image(self) -> bool:
        return self.in_channels % 2 == 1


def pair_filters(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Conv) and module.conv.groups == 1 and module.conv.out_channels % 2 == 0:
            module.conv.__class__ = MirroredConv2d
            module.conv.weight = nn.Parameter(module.conv.weight[::2].detach().clone())


def spell_out(conv: nn.Conv2d) -> nn.Conv2d:
    """Makes it a plain convolution with the same output."""
    if isinstance(conv, MirroredConv2d):
        conv.weight = nn.Parameter(conv.filters().detach(), requires_grad=False)
        conv.__class__ = nn.Conv2d  # type: ignore[assignment]
    return conv
