"""Convolutions on (B, H, W, C) maps, the layout in which a 1x1 convolution is a Linear."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from remotedet.ops.depthwise import depthwise_conv


class Depthwise(nn.Conv2d):
    def __init__(self, channels: int, kernel: int, stride: int = 1, bias: bool = True) -> None:
        super().__init__(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return depthwise_conv(x, self.weight, self.bias, self.stride[0])


class Dense(nn.Module):
    """A convolution with batch norm and SiLU."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.block = Conv(channels, channels, kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
