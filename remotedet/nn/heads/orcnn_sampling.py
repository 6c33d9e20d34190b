"""Chooses the anchors and the proposals that a step of Oriented R-CNN learns from. All of it runs on the CPU."""

import numpy as np
import torch
from torch import Tensor

from remotedet.geometry import boxes_to_corners, polygon_iou
from remotedet.geometry.anchors import BACKGROUND

OBJECT_IOU = 0.5
POSITIVE_SHARE = 0.25


def draw_samples(
    owners: np.ndarray, count: int, positive_share: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of up to `count` candidates: those with an object, and background for the places that they leave."""

    def draw(mask: np.ndarray, most: int) -> np.ndarray:
        indices = np.flatnonzero(mask)
        return random.choice(indices, min(most, len(indices)), replace=False)

    positive = draw(owners >= 0, int(count * positive_share))
    return positive, draw(owners == BACKGROUND, count - len(positive))


def sample_regions(proposals: Tensor, truths: Tensor, count: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """One image's regions, with those on an object first, and the index of each such region's object.

    The true boxes count as proposals, so the box head has objects to learn from at the first step.
    """
    regions = torch.cat([truths, proposals])
    owners = np.full(len(regions), BACKGROUND)
    if len(truths):
        ious = polygon_iou(boxes_to_corners(regions), boxes_to_corners(truths))
        owners = np.where(ious.max(1) >= OBJECT_IOU, ious.argmax(1), BACKGROUND)
    positive, negative = draw_samples(owners, count, POSITIVE_SHARE, random)
    return regions[np.hstack([positive, negative])], torch.from_numpy(owners[positive])
