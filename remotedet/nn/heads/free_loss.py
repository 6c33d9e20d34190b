"""Task-aligned assignment on rotated boxes, and the losses of the anchor-free head.

Every box has the same number of candidate cells, so no size depends on a value and a GPU never waits for its host.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou

from remotedet.nn.heads.csl import encode_angles
from remotedet.nn.heads.free_boxes import angle_logits, decode_centres, decode_sides, in_frame
from remotedet.options import TrainOptions

CELLS_A_BOX = 7
SCORE_POWER, OVERLAP_POWER = 0.5, 4.0
SKEW_GAIN = 0.25  # of the stretch that lies off the box's axes, which the overlap does not see


def nearby_cells(targets: Tensor, shapes: Sequence[Sequence[int]], strides: Sequence[int]) -> Tensor:
    """(targets, 9 * levels): the 3x3 cells around each centre on each level, or -1 for one off the map."""
    steps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
    levels, first = [], 0
    for (height, width), stride in zip(shapes, strides, strict=True):
        column, row = ((targets[:, None, 2:4] / stride).floor().long() + steps).unbind(2)
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        levels.append(torch.where(inside, first + row * width + column, -1))
        first += height * width
    return torch.cat(levels, 1)


def overlap(raw: Tensor, cells: Tensor, boxes: Tensor, generalised: bool = False) -> Tensor:
    """IoU in the true box's own frame. An error in the angle is left to the CSL loss."""
    offsets = in_frame(decode_centres(raw, cells) - boxes[..., :2], boxes[..., 4])
    found = torch.cat([offsets, decode_sides(raw, cells, boxes[..., 4])], -1)
    return bbox_iou(found, F.pad(boxes[..., 2:4], (2, 0)), GIoU=generalised)[..., 0]


@torch.no_grad()
def assign(logits: Tensor, raw: Tensor, cells: Tensor, targets: Tensor, nearby: Tensor) -> tuple[Tensor, Tensor]:
    """Each target's cells, counted over the batch, and their wanted scores, which are 0 where a cell is not used."""
    image, label, boxes = targets[:, :1].long(), targets[:, 1:2].long(), targets[:, None, 2:]
    index = nearby.clamp(min=0)
    near = cells[index]
    iou = overlap(raw[image, index], near, boxes)
    # A box narrower than a cell still reaches the cells beside its centre.
    reach = torch.maximum(boxes[..., 2:4] / 2, near[..., 2:])
    covered = (nearby >= 0) & (in_frame(near[..., :2] - boxes[..., :2], boxes[..., 4]).abs() < reach).all(2)
    fitness = logits[image, index, label].sigmoid() ** SCORE_POWER * iou**OVERLAP_POWER
    fitness, best = torch.where(covered, fitness + 1e-30, 0).topk(CELLS_A_BOX)
    slots, iou = (image * len(cells) + index).gather(1, best), iou.gather(1, best)
    # A cell that two boxes want goes to the one that ranks it higher, so that a hard box is not left with none.
    share = fitness / fitness[:, :1].clamp(min=1e-30)
    claim = torch.where(fitness > 0, share + 1e-3 * iou, 0)
    strongest = claim.new_zeros(len(raw) * len(cells)).scatter_reduce_(0, slots.flatten(), claim.flatten(), "amax")
    used = (claim > 0) & (claim == strongest[slots])
    return slots, used * share**0.25 * (iou * used).amax(1, keepdim=True).clamp(min=0.1)


def free_loss(
    logits: Tensor, raw: Tensor, cells: Tensor, basis: Tensor, targets: Tensor, nearby: Tensor, options: TrainOptions
) -> Tensor:
    slots, quality = assign(logits, raw, cells, targets, nearby)
    total = quality.sum().clamp(min=CELLS_A_BOX)
    entries = slots * logits.shape[2] + targets[:, 1:2].long()
    wanted = logits.new_zeros(logits.numel()).scatter_reduce_(0, entries.flatten(), quality.flatten(), "amax")
    wanted = wanted.view_as(logits)
    if options.label_smoothing:
        wanted = torch.lerp(wanted, wanted.mean(2, keepdim=True), options.label_smoothing)
    focal = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted).square()

    # index_select, unlike indexing, sums its gradient in a fixed order on the CPU.
    chosen = raw.flatten(0, 1).index_select(0, slots.flatten()).unflatten(0, slots.shape)
    boxes = targets[:, None, 2:]
    skew = in_frame(chosen[..., 3:5], 2 * boxes[..., 4])[..., 1].abs()
    box = 1 - overlap(chosen, cells[slots % len(cells)], boxes, generalised=True) + SKEW_GAIN * skew
    labels = angle_labels(targets[:, 2:], basis.shape[1], options)[:, None]
    angle = F.kl_div(angle_logits(chosen, basis).log_softmax(2), labels, reduction="none").sum(2)
    parts = options.box * (box * quality).sum(), options.cls * focal.sum(), options.angle * (angle * quality).sum()
    return torch.stack(parts) / total


def angle_labels(boxes: Tensor, bins: int, options: TrainOptions) -> Tensor:
    """CSL labels that sum to 1. Each axis has a peak: the short one's is as high for a square, and soon fades."""
    shares = (4 * boxes[:, 2:4].log()).softmax(1)
    # A window narrower than a bin could fall between two.
    sigma, radius = max(options.csl_sigma, 90 / bins), max(options.csl_radius, 180 / bins)
    along, across = (encode_angles(boxes[:, 4] + turn, bins, sigma, radius) for turn in (0, math.pi / 2))
    return F.normalize(shares[:, :1] * along + shares[:, 1:] * across, p=1)
