"""Oriented R-CNN's two ways to write a box: against an upright anchor, and against an oriented proposal."""

import math

import torch
from torch import Tensor

from remotedet.nn.heads.free_boxes import in_frame

MAX_LOG_RATIO = math.log(1000 / 16)  # of a side to its anchor's or proposal's
LEAST_SIDE = 0.1  # pixels
# A refinement's usual size, by which it is divided.
SHIFT_UNIT, SIDE_UNIT, TURN_UNIT = 0.1, 0.2, 0.1


def upright_bounds(boxes: Tensor) -> Tensor:
    """(cx, cy, w, h) of the upright rectangle around each box."""
    x, y, w, h, angle = boxes.unbind(-1)
    cos, sin = angle.cos().abs(), angle.sin().abs()
    return torch.stack([x, y, w * cos + h * sin, w * sin + h * cos], -1)


def encode_midpoints(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The shift and the log scale from (cx, cy, w, h) anchors to the boxes' upright bounds, and two midpoint offsets.

    Those say where the top corner lies along the top side and the right corner along the right side, from -1 to 1.
    """
    bounds, (w, h, angle) = upright_bounds(boxes), boxes[..., 2:].unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    offsets = torch.stack([h * sin.abs() - w * cos.abs(), w * sin.abs() - h * cos.abs()], -1) / bounds[..., 2:]
    offsets = torch.where((cos * sin < 0)[..., None], -offsets, offsets)
    shift = (bounds[..., :2] - anchors[..., :2]) / anchors[..., 2:]
    return torch.cat([shift, (bounds[..., 2:] / anchors[..., 2:]).log(), offsets], -1)


def decode_midpoints(codes: Tensor, anchors: Tensor) -> Tensor:
    """Boxes with the long side first. A code is a parallelogram, whose shorter diagonal is stretched to the other."""
    centres = anchors[..., :2] + codes[..., :2] * anchors[..., 2:]
    width, height = (anchors[..., 2:] * codes[..., 2:4].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()).unbind(-1)
    top, right = codes[..., 4].clamp(-1, 1) * width, codes[..., 5].clamp(-1, 1) * height
    diagonal = torch.maximum(top * top + height * height, right * right + width * width).sqrt()
    # How far the diagonals have turned from the vertical and from the horizontal. The sides bisect them.
    first, second = (top / height).atan(), (right / width).atan()
    opening = math.pi / 4 + (second - first).abs() / 2
    angle = (first + second) / 2 + torch.where(second > first, math.pi / 4, -math.pi / 4)
    sides = (diagonal[..., None] * torch.stack([opening.sin(), opening.cos()], -1)).clamp(min=LEAST_SIDE)
    return torch.cat([centres, sides, angle[..., None]], -1)


def encode_refinements(boxes: Tensor, proposals: Tensor) -> Tensor:
    """The shift in the proposal's frame, the log scale and the turn. The sides swap if that shortens the turn."""
    turn = boxes[..., 4:] - proposals[..., 4:]
    quarters = (turn / (math.pi / 2)).round()
    sides = torch.where(quarters % 2 == 0, boxes[..., 2:4], boxes[..., 2:4].flip(-1))
    shift = in_frame(boxes[..., :2] - proposals[..., :2], proposals[..., 4]) / proposals[..., 2:4]
    scale = (sides / proposals[..., 2:4]).log()
    return torch.cat([shift / SHIFT_UNIT, scale / SIDE_UNIT, (turn - quarters * (math.pi / 2)) / TURN_UNIT], -1)


def decode_refinements(codes: Tensor, proposals: Tensor) -> Tensor:
    centres = proposals[..., :2] + in_frame(codes[..., :2] * SHIFT_UNIT * proposals[..., 2:4], -proposals[..., 4])
    sides = proposals[..., 2:4] * (codes[..., 2:4] * SIDE_UNIT).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
    return torch.cat([centres, sides, proposals[..., 4:] + codes[..., 4:] * TURN_UNIT], -1)
