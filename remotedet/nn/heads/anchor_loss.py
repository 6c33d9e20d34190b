"""The four-part loss of RemoteDet-Mamba (Eq. 11-13)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot
from ultralytics.utils.metrics import bbox_iou

from remotedet.nn.heads.anchor_level import CSLLevel
from remotedet.nn.heads.csl import encode_angles
from remotedet.nn.transfer import upload
from remotedet.options import TrainOptions

MAX_ANCHOR_RATIO = 4.0  # the most that decode_boxes can stretch an anchor
OBJECTNESS_WEIGHTS = {8: 4.0, 16: 1.0, 32: 0.4}  # by stride: fine levels spread their objects over more cells


def match_anchors(sides: Tensor, levels: list[CSLLevel]) -> tuple[Tensor, ...]:
    """For each level, which anchors (columns) answer for which boxes (rows). Every box keeps its best anchor."""
    ratio = sides[:, None] / torch.cat([level.host_anchors for level in levels])
    misfit = torch.maximum(ratio, 1 / ratio).amax(2)
    return ((misfit < MAX_ANCHOR_RATIO) | (misfit == misfit.amin(1, keepdim=True))).chunk(len(levels), 1)


def assign_slots(targets: Tensor, matches: Tensor, stride: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """(target, slot) pairs: each matching anchor, in the cell of the centre and its two nearest neighbours."""
    target, anchor = matches.nonzero().unbind(1)
    centre = targets[target, 2:4] / stride
    cell = centre.floor()
    toward = torch.where(centre - cell < 0.5, -1, 1)
    moves = torch.tensor([[0, 0], [1, 0], [0, 1]])
    column, row = (cell.long() + moves[:, None] * toward).unbind(2)  # (3, pairs) each
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    slots = ((targets[target, 0].long() * height + row) * width + column) * matches.shape[1] + anchor
    return target.expand(3, -1)[inside], slots[inside]


def anchor_loss(levels: list[CSLLevel], maps: list[Tensor], targets: Tensor, options: TrainOptions) -> Tensor:
    """Targets are assigned on the CPU, so that no size depends on a value that is on the device."""
    matches = match_anchors(targets[:, 4:6], levels)
    parts = [_level_loss(*level, targets, options) for level in zip(levels, maps, matches, strict=True)]
    return torch.stack(parts).sum(0)


def _level_loss(level: CSLLevel, features: Tensor, matches: Tensor, targets: Tensor, options: TrainOptions) -> Tensor:
    raw = level(features)
    chosen, slots = assign_slots(targets, matches, level.stride, *features.shape[1:3])
    wanted, slots = upload(targets[chosen], raw.device), upload(slots, raw.device)
    assigned = raw.index_select(0, slots)
    boxes, angle_logits = level.boxes_and_angle_logits(features, assigned, slots)
    overlap = bbox_iou(boxes, wanted[:, 2:6], CIoU=True)[:, 0]
    objectness = raw.new_zeros(len(raw)).scatter_reduce_(0, slots, overlap.detach(), "amax")
    smoothing = options.label_smoothing
    classes = one_hot(wanted[:, 1].long(), level.outputs - 5) * (1 - smoothing) + smoothing / 2
    angles = encode_angles(wanted[:, 6], level.bins, options.csl_sigma, options.csl_radius)
    return torch.stack(
        [
            options.box * _mean(1 - overlap),
            options.obj * OBJECTNESS_WEIGHTS.get(level.stride, 1.0) * cross_entropy(raw[:, 4], objectness),
            options.cls * _mean(cross_entropy(assigned[:, 5:], classes, reduction="none")),
            options.angle * _mean(cross_entropy(angle_logits, angles, reduction="none")),
        ]
    )


def _mean(values: Tensor) -> Tensor:
    """Zero, not NaN, for a batch with no objects."""
    return values.sum() / max(values.numel(), 1)
