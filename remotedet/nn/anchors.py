"""Fits a head's anchors to the training boxes."""

import torch
from torch import Tensor

from remotedet.nn.head import CSLHead

MAX_BOXES = 20_000


def fit_anchors(head: CSLHead, sides: Tensor) -> None:
    """k-means on the logarithm of (long, short) sides in network pixels; small anchors go to the fine levels."""
    if not len(sides):
        return
    levels = head.each_level()
    count = sum(len(level.anchors) for level in levels)
    points = sides.float().clamp(min=2).log()
    points = points[points.sum(1).argsort(stable=True)][:: len(points) // MAX_BOXES + 1]
    # Starting from quantiles of the area needs no random draw.
    centres = points[((torch.arange(count) + 0.5) / count * len(points)).long()]
    for _ in range(30):
        nearest = (points[:, None] - centres).square().sum(2).argmin(1)
        centres = centres.scatter_reduce(0, nearest[:, None].expand(-1, 2), points, "mean", include_self=False)
    anchors = centres[centres.sum(1).argsort(stable=True)].exp()
    for level, share in zip(levels, anchors.chunk(len(levels)), strict=True):
        level.anchors.copy_(share)
