"""What the engine asks of any detection head."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from remotedet.options import TrainOptions

MAX_CANDIDATES = 30_000  # of one image, before NMS


class Head(nn.Module, ABC):
    """`maps` are what `prepare` makes of the head's inputs, which are one for each of `strides`, finest first."""

    loss_parts: ClassVar[tuple[str, ...]]
    # The name of the layers that score classes, and how many other outputs come before each run of classes.
    class_layer: ClassVar[tuple[str, int]]
    recipe: ClassVar[Mapping[str, Any]] = {}  # its own defaults for train options, below any other recipe
    hidden_layers: ClassVar[tuple[str, ...]] = ()  # the names of those of its layers that give no output
    # Of the rows of `decode_all`, the share that another runtime may lack, where rounding decides which boxes are kept.
    stray_share: ClassVar[float] = 0.0

    def __init__(self, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = tuple(strides)

    def fit(self, sides: Tensor) -> None:
        """Adapts priors, if there are any, to the (long, short) sides of the training boxes in network pixels."""

    def prepare(self, levels: list[Tensor]) -> list[Tensor]:
        """The head's work on whole (B, C, H, W) maps, which runs with the network: in autocast and CUDA graphs."""
        return float_maps(levels)

    @abstractmethod
    def loss(self, maps: list[Tensor], targets: Tensor, options: TrainOptions) -> Tensor:
        """The weighted `loss_parts`. Targets are rows of (image, class, cx, cy, length, breadth, angle), on the CPU."""

    @abstractmethod
    def forward(self, maps: list[Tensor], min_confidence: float) -> list[Tensor]:
        """Each image's candidates above `min_confidence`, as rows of (cx, cy, w, h, angle, confidence, class)."""

    @abstractmethod
    def decode_all(self, maps: list[Tensor]) -> Tensor:
        """(B, N, 5 + classes): box, angle and class confidences. An export needs sizes that no value decides."""


def float_maps(levels: list[Tensor]) -> list[Tensor]:
    """(B, H, W, C) float32 maps."""
    return [level.permute(0, 2, 3, 1).float() for level in levels]


def confident(confidences: Tensor, minimum: float) -> Tensor:
    """A mask, on the CPU, of the (B, N) confidences above `minimum`: at most the best MAX_CANDIDATES of an image.

    This is the one wait for the device. Sizes and order are then worked out on the CPU.
    """
    confidences = confidences.cpu()
    kept = confidences > minimum
    if kept.sum(1).max() > MAX_CANDIDATES:
        kept &= torch.zeros_like(kept).scatter_(1, confidences.topk(MAX_CANDIDATES).indices, True)
    return kept
