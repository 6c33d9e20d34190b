"""RoI alignment of rotated boxes on a feature pyramid, from standard operators.

A pooled value is a weighted sum of a few cells. With all the levels' cells in one table that is an embedding bag, which
is deterministic, stores no samples, and needs no sizes that depend on which level a box falls on.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_GATHERED = 1 << 23  # values that an export copies out of the table at once, for each image


def rotated_roi_align(
    maps: Sequence[Tensor],
    strides: Sequence[int],
    boxes: Tensor,
    images: Tensor,
    levels: Tensor,
    size: int = 7,
    samples: int = 2,
) -> Tensor:
    """(..., size, size, C) float32 features of (..., 5) boxes, whose side `w` runs along the rows of the result.

    `maps` are (B, H, W, C). `images` and `levels` say where each box looks, and broadcast against the boxes. A bin is
    the mean of `samples` x `samples` bilinear samples, as in torchvision's `roi_align` with `aligned=True`.
    """
    table = torch.cat([features.flatten(1, 2) for features in maps], 1).float()  # (B, cells, C)
    start, height, width, stride = F.embedding(levels, _layout(maps, strides))[..., None].unbind(-2)
    x, y = _sample_points(boxes, size, samples)
    columns, rows = _neighbours(x / stride - 0.5, width), _neighbours(y / stride - 0.5, height)
    start = start + images[..., None] * table.shape[1]
    rows = [(start + row * width, weight / samples**2) for row, weight in rows]
    bags = (*boxes.shape[:-1], size * size, 4 * samples**2)
    cells = torch.stack([row + column for row, _ in rows for column, _ in columns], -1).reshape(bags)
    weights = torch.stack([down * across for _, down in rows for _, across in columns], -1).reshape(bags)
    return _weighted_sums(table.flatten(0, 1), cells, weights).reshape(*boxes.shape[:-1], size, size, table.shape[2])


def _layout(maps: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """Each level's first cell, height, width and stride. The sizes may be symbols, which `torch.tensor` would fix."""
    numbers, start = [], 0
    for features, stride in zip(maps, strides, strict=True):
        height, width = features.shape[1:3]
        numbers += [start, height, width, stride]
        start = start + height * width
    return torch.cat([maps[0].new_full((1,), number, dtype=torch.long) for number in numbers]).view(-1, 4)


def _sample_points(boxes: Tensor, size: int, samples: int) -> tuple[Tensor, Tensor]:
    """x and y in image pixels, bin by bin."""
    steps = (torch.arange(size * samples, device=boxes.device) + 0.5) / (size * samples) - 0.5
    along = steps.view(1, size, 1, samples).expand(size, -1, samples, -1).flatten()
    across = steps.view(size, 1, samples, 1).expand(-1, size, -1, samples).flatten()
    x, y, w, h, angle = boxes[..., None].unbind(-2)
    cos, sin = angle.cos(), angle.sin()
    return x + along * (w * cos) - across * (h * sin), y + along * (w * sin) + across * (h * cos)


def _neighbours(positions: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The cell on either side and its weight. The edge's value holds for one cell beyond it, and after that is zero."""
    last = (length - 1).to(positions.dtype)
    inside = (positions >= -1) & (positions <= last + 1)
    positions = torch.where(inside, positions, 0.0).clamp(min=0).minimum(last)
    before = positions.floor()
    share = positions - before
    return [(before.long(), torch.where(inside, 1 - share, 0.0)), ((before + 1).minimum(last).long(), share)]


def _weighted_sums(table: Tensor, cells: Tensor, weights: Tensor) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return F.embedding_bag(cells.flatten(0, -2), table, mode="sum", per_sample_weights=weights.flatten(0, -2))
    # ONNX has no bag but a loop over single rows. The cells are copied out, a part of the boxes at a time.
    step = max(MAX_GATHERED // (math.prod(cells.shape[-2:]) * table.shape[1]), 1)
    parts = zip(cells.split(step, -3), weights[..., None, :].split(step, -4), strict=True)
    return torch.cat([weight @ F.embedding(some, table) for some, weight in parts], -4)
