"""Spreads the dark levels of an image, where night scenes and most of a thermal frame lie."""

from torch import Tensor, nn

FLOOR = 0.01  # keeps the slope at black finite


class Root(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images + FLOOR).sqrt_()
