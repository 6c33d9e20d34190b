"""A residual block of one dense convolution, which a CPU runs nearer its peak than several thin ones."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class Residual(nn.Module):
    def __init__(self, channels: int, kernel: int = 3) -> None:
        super().__init__()
        self.conv = Conv(channels, channels, kernel)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)
