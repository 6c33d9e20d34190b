"""One stride of the anchor head: its layers, and how their outputs become boxes."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from remotedet.nn.heads.csl import bin_offsets, decode_angles, harmonic_emphasis


def decode_boxes(raw: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
    """(cx, cy, length, breadth) in pixels, from the raw box outputs at (column, row) `cells`."""
    doubled = raw.sigmoid() * 2
    return torch.cat([(doubled[..., :2] - 0.5 + cells) * stride, doubled[..., 2:].square() * anchors], -1)


class CSLLevel(nn.Module):
    """One stride of the head. A slot is one anchor of one cell, counted in (image, row, column, anchor) order."""

    anchors: Tensor
    emphasis: Tensor
    offsets: Tensor

    def __init__(self, channels: int, stride: int, classes: int, anchors: int, bins: int) -> None:
        super().__init__()
        self.stride, self.bins, self.outputs = stride, bins, 5 + classes
        self.dense = nn.Linear(channels, anchors * self.outputs)
        self.angle = nn.Linear(channels, anchors * bins)
        lengths = stride * 2 ** torch.linspace(1, 2, anchors)
        self.register_buffer("anchors", torch.stack([lengths, lengths / 2], 1))
        self.host_anchors = self.anchors.clone()  # stays on the CPU, where targets are assigned
        self.register_load_state_dict_post_hook(_mirror_anchors)
        self.register_buffer("emphasis", harmonic_emphasis(bins), persistent=False)
        self.register_buffer("offsets", bin_offsets(bins), persistent=False)
        # Biases start at the priors, so that early steps are not spent on learning them.
        with torch.no_grad():
            bias = self.dense.bias.view(anchors, -1)
            bias[:, 4] = math.log(8 * (stride / 640) ** 2)
            bias[:, 5:] = -math.log(max(classes - 1, 0.01))
            self.angle.bias.fill_(math.log(5 / 175) / self.emphasis[0].sum())
            self.angle.weight.mul_(0.25)

    def set_anchors(self, sides: Tensor) -> None:
        self.anchors.copy_(sides)
        _mirror_anchors(self)

    def forward(self, features: Tensor) -> Tensor:
        return self.dense(features).view(-1, self.outputs)  # (B, H, W, C) to (slots, 5 + classes)

    def boxes_and_angle_logits(self, features: Tensor, raw: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Angle logits would be 95% of a dense output, so they are computed at the given slots alone."""
        _, height, width, channels = features.shape
        count = len(self.anchors)
        cell, anchor = slots // count, slots % count
        position = torch.stack([cell % width, cell // width % height], 1)
        # index_select, unlike indexing, sums its gradient in a fixed order on the CPU.
        logits = self.angle(features.reshape(-1, channels).index_select(0, cell)).view(-1, self.bins)
        logits = logits.index_select(0, torch.arange(len(slots), device=slots.device) * count + anchor)
        return decode_boxes(raw[:, :4], position, self.anchors[anchor], self.stride), logits @ self.emphasis

    def decode_all(self, features: Tensor) -> Tensor:
        """(B, slots, 5 + classes): box, angle and class confidences."""
        batch, height, width, channels = features.shape
        count = len(self.anchors)
        raw = self.dense(features).unflatten(3, (count, self.outputs))  # (B, H, W, anchors, 5 + classes)
        rows, columns = (torch.arange(side, device=features.device) for side in (height, width))
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2)[:, :, None]
        # Emphasising the weights costs far less than emphasising every slot's logits.
        weight = self.emphasis.T @ self.angle.weight.view(count, self.bins, channels)
        bias = self.angle.bias.view(count, self.bins) @ self.emphasis
        logits = nn.functional.linear(features, weight.flatten(0, 1), bias.flatten()).unflatten(3, (count, self.bins))
        boxes, angles = (
            decode_boxes(raw[..., :4], cells, self.anchors, self.stride),
            decode_angles(logits, self.offsets),
        )
        confidences = raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()
        return torch.cat([boxes, angles[..., None], confidences], 4).reshape(batch, -1, self.outputs)


def _mirror_anchors(level: CSLLevel, _: Any = None) -> None:
    level.host_anchors = level.anchors.to("cpu", copy=True)
