"""An anchor-free head with CSL angles."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from remotedet.nn.heads.base import Head, confident
from remotedet.nn.heads.free_boxes import HARMONICS, OUTPUTS, cell_grid, decode_boxes, harmonic_basis
from remotedet.nn.heads.free_loss import free_loss, nearby_cells
from remotedet.nn.transfer import upload
from remotedet.options import TrainOptions

PRIOR_SCORE = 0.01


class FreeHead(Head):
    loss_parts = ("box", "cls", "angle")
    class_layer = ("scores", 0)
    recipe: ClassVar = {"box": 2.0, "cls": 1.0, "angle": 0.3, "csl_sigma": 6.0}
    basis: Tensor

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, bins: int = 36) -> None:
        super().__init__(strides)
        if bins <= 2 * HARMONICS:
            raise ValueError(f"it needs more than {2 * HARMONICS} angle bins")
        self.scores = nn.ModuleList(_output_layer(width, classes, math.log(PRIOR_SCORE)) for width in channels)
        self.boxes = nn.ModuleList(_output_layer(width, OUTPUTS, 0.0) for width in channels)
        self.register_buffer("basis", harmonic_basis(bins), persistent=False)

    def loss(self, maps: list[Tensor], targets: Tensor, options: TrainOptions) -> Tensor:
        nearby = nearby_cells(targets, [features.shape[1:3] for features in maps], self.strides)
        targets, nearby = (upload(tensor, maps[0].device) for tensor in (targets, nearby))
        return free_loss(*self._outputs(maps), self.basis, targets, nearby, options)

    def forward(self, maps: list[Tensor], min_confidence: float) -> list[Tensor]:
        logits, raw, cells = self._outputs(maps)
        confidences = logits.amax(2).sigmoid()
        kept = confident(confidences, min_confidence)
        image, cell = upload(kept.nonzero(), logits.device).unbind(1)
        boxes, classes = decode_boxes(raw[image, cell], cells[cell], self.basis), logits[image, cell].argmax(1)
        return list(torch.column_stack([boxes, confidences[image, cell], classes]).split(kept.sum(1).tolist()))

    def decode_all(self, maps: list[Tensor]) -> Tensor:
        logits, raw, cells = self._outputs(maps)
        return torch.cat([decode_boxes(raw, cells, self.basis), logits.sigmoid()], 2)

    def _outputs(self, maps: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        logits, raw = (
            torch.cat([layer(features.flatten(1, 2)) for layer, features in zip(layers, maps, strict=True)], 1)
            for layers in (self.scores, self.boxes)
        )
        return logits, raw, cell_grid(maps, self.strides)  # (B, N, classes), (B, N, OUTPUTS), (N, 3)


def _output_layer(channels: int, outputs: int, bias: float) -> nn.Linear:
    layer = nn.Linear(channels, outputs)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, bias)
    return layer
