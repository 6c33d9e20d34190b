"""How the anchor-free head writes a box. No part of it jumps when the sides swap or the angle wraps.

A cell gives the centre's offset, the mean of the two log sides, a stretch vector that turns with twice the angle, and
the low harmonics of its CSL logits. CSL settles the axes up to a quarter turn, so a square has an angle too. The
stretch along those axes then gives the sides, whichever of the two comes first.
"""

import math

import torch
from torch import Tensor

HARMONICS = 4
OUTPUTS = 5 + 2 * HARMONICS
HARMONIC_GAIN = 3.0  # sharp labels need large logits, and a short run has few steps in which to grow them
PRIOR_SIDE = 4  # strides
MAX_LOG_SIDE = 8.0


def cell_grid(maps: list[Tensor], strides: tuple[int, ...]) -> Tensor:
    """(N, 3): the centre and the stride of every cell, level by level and row by row."""
    levels = []
    for features, stride in zip(maps, strides, strict=True):
        y, x = ((torch.arange(side, device=features.device) + 0.5) * stride for side in features.shape[1:3])
        x, y = torch.meshgrid(x, y, indexing="xy")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], 2).flatten(0, 1))
    return torch.cat(levels)


def harmonic_basis(bins: int) -> Tensor:
    """(2 * HARMONICS, bins): cosines, then sines, of 2, 4, ... times each bin's angle."""
    phases = torch.arange(1, HARMONICS + 1)[:, None] * (torch.arange(bins) * (2 * math.pi / bins) - math.pi)
    return torch.cat([phases.cos(), phases.sin()])


def angle_logits(raw: Tensor, basis: Tensor) -> Tensor:
    return raw[..., 5:] @ (HARMONIC_GAIN * basis)


def decode_axes(raw: Tensor, basis: Tensor) -> Tensor:
    """The mean angle under the CSL scores, on a circle where a quarter turn is a whole one."""
    moments = angle_logits(raw, basis).softmax(-1) @ basis[1::HARMONICS].T
    return torch.atan2(moments[..., 1], moments[..., 0]) / 4


def in_frame(vectors: Tensor, angles: Tensor) -> Tensor:
    """The parts of (..., 2) vectors along and across the given angles."""
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], angles.cos(), angles.sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin], -1)


def decode_centres(raw: Tensor, cells: Tensor) -> Tensor:
    return cells[..., :2] + raw[..., :2] * cells[..., 2:]


def decode_sides(raw: Tensor, cells: Tensor, angles: Tensor) -> Tensor:
    """The sides along and across `angles`."""
    stretch = in_frame(raw[..., 3:5], 2 * angles)[..., :1]
    logs = raw[..., 2:3] + torch.cat([stretch, -stretch], -1)
    return logs.clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp() * (PRIOR_SIDE * cells[..., 2:])


def decode_boxes(raw: Tensor, cells: Tensor, basis: Tensor) -> Tensor:
    """(cx, cy, length, breadth, the long side's angle)."""
    axes = decode_axes(raw, basis)
    angles = torch.where(in_frame(raw[..., 3:5], 2 * axes)[..., 0] < 0, axes + math.pi / 2, axes)
    return torch.cat([decode_centres(raw, cells), decode_sides(raw, cells, angles), angles[..., None]], -1)
