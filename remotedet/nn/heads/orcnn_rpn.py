"""The oriented region proposal network."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from remotedet.geometry.anchors import BACKGROUND, match_anchors
from remotedet.nn.heads.free_boxes import cell_grid
from remotedet.nn.heads.orcnn_coders import decode_midpoints, encode_midpoints, upright_bounds
from remotedet.nn.heads.orcnn_options import RCNNOptions
from remotedet.nn.heads.orcnn_sampling import draw_samples
from remotedet.nn.transfer import upload
from remotedet.ops.selection import best_logits, best_survivors

RATIOS = 0.5, 1.0, 2.0  # of an anchor's height to its width
OUTPUTS = 7  # of an anchor: objectness and the midpoint code
USUAL_SCALE, LEAST_SCALE = 8.0, 2.0  # an anchor's side, in strides
SMALL_QUANTILE = 0.1
NMS_IOU = 0.8
SAMPLES, POSITIVE_SHARE = 256, 0.5  # of an image
FOCAL_GAIN, FOCAL_PRIOR = 0.5, 0.01
LOSS_BETA = 1 / 9
NEARLY_UPRIGHT = 0.25  # how far a long side strays from an axis, in short sides


class OrientedRPN(nn.Module):
    """`outputs` are what `forward` gives for each level."""

    shapes: Tensor  # (anchors a cell, 2), in strides

    def __init__(self, strides: Sequence[int], options: RCNNOptions) -> None:
        super().__init__()
        self.strides, self.options = tuple(strides), options
        self.conv = nn.Conv2d(options.width, options.width, 3, padding=1)
        self.output = nn.Linear(options.width, len(RATIOS) * OUTPUTS)
        for layer in (self.conv, self.output):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        if options.focal:
            nn.init.constant_(self.output.bias[::OUTPUTS], math.log(FOCAL_PRIOR))
        self.register_buffer("shapes", _shapes(USUAL_SCALE))

    def fit(self, sides: Tensor) -> None:
        """Shrinks all anchors alike, until the finest suit the small boxes."""
        if self.options.fit_anchors and len(sides):
            small = float(np.quantile(sides.prod(1).sqrt().numpy(), SMALL_QUANTILE))
            self.shapes.copy_(_shapes(min(max(small / self.strides[0], LEAST_SCALE), USUAL_SCALE)))

    def forward(self, level: Tensor) -> Tensor:
        """From (B, C, H, W) to (B, H, W, anchors a cell * OUTPUTS), in float32."""
        return self.output(self.conv(level).relu_().permute(0, 2, 3, 1)).float()

    def anchors(self, outputs: list[Tensor], slots: Tensor) -> Tensor:
        """(cx, cy, w, h) of the anchors at `slots`, which count through levels, rows, columns and shapes."""
        cells = torch.div(slots, len(RATIOS), rounding_mode="trunc")
        centres, strides = F.embedding(cells, cell_grid(outputs, self.strides)).split([2, 1], -1)
        return torch.cat([centres, F.embedding(slots - cells * len(RATIOS), self.shapes) * strides], -1)

    def propose(self, outputs: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
        """(B, count, 5) boxes, best first, and a mask on the CPU of the places that are filled."""
        grades, slots, codes, start = [], [], [], 0
        for output in outputs:
            rows = _by_anchor(output.detach())
            best, indices = best_logits(rows[..., 0], count)
            grades.append(best)
            slots.append(start + indices)
            codes.append(_take(rows, indices))
            start = start + rows.shape[1]
        boxes = decode_midpoints(torch.cat(codes, 1)[..., 1:], self.anchors(outputs, torch.cat(slots, 1)))
        chosen, filled = best_survivors(upright_bounds(boxes).split(count, 1), grades, NMS_IOU, count)
        return _take(boxes, upload(chosen, boxes.device)), filled

    def loss(self, outputs: list[Tensor], truths: list[Tensor], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Objectness and boxes. `truths` are each image's boxes, on the CPU."""
        sizes = np.array([(*output.shape[1:3], stride) for output, stride in zip(outputs, self.strides, strict=True)])
        *indices, boxes = self._targets(sizes, truths, random)
        positive, negative, boxes = (upload(each, outputs[0].device) for each in (*indices, boxes))
        rows = torch.cat([_by_anchor(output) for output in outputs], 1)
        anchors, rows = self.anchors(outputs, positive % rows.shape[1]), rows.flatten(0, 1)
        matched = rows.index_select(0, positive)
        box_errors = _code_errors(matched[:, 1:], boxes, anchors)
        wrongness = torch.cat([-matched[:, 0], rows[:, 0].index_select(0, negative)])  # the logit of a mistake
        errors, count = F.softplus(wrongness), len(wrongness)
        if self.options.focal:
            errors, count = FOCAL_GAIN * errors * wrongness.sigmoid().square(), len(positive)
        return errors.sum() / max(count, 1), box_errors.sum() / max(count, 1)

    def _targets(self, sizes: np.ndarray, truths: list[Tensor], random: np.random.Generator) -> list[Tensor]:
        """The batch's anchors that learn an object, those that learn background, and the former's boxes."""
        options, shapes, images = self.options, self.shapes.cpu().double().numpy(), []
        for image, boxes in enumerate(truths):
            bounds = upright_bounds(boxes).double().numpy()
            owners = match_anchors(bounds, sizes, shapes, options.background_iou, options.object_iou)
            if options.focal:
                chosen = np.flatnonzero(owners >= 0), np.flatnonzero(owners == BACKGROUND)
            else:
                chosen = draw_samples(owners, SAMPLES, POSITIVE_SHARE, random)
            images.append(
                [*(torch.from_numpy(image * len(owners) + some) for some in chosen), boxes[owners[chosen[0]]]]
            )
        return [torch.cat(column) for column in zip(*images, strict=True)]


def _shapes(scale: float) -> Tensor:
    return torch.tensor([[scale / math.sqrt(ratio), scale * math.sqrt(ratio)] for ratio in RATIOS])


def _by_anchor(output: Tensor) -> Tensor:
    return output.reshape(output.shape[0], -1, OUTPUTS)


def _take(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[2]))


def _code_errors(codes: Tensor, boxes: Tensor, anchors: Tensor) -> Tensor:
    """Both offsets change sign as a box turns through upright, and halfway between the two codes lies a diamond.

    So a nearly upright box may also be written as its mirror image.
    """
    wanted = encode_midpoints(boxes, anchors)
    mirrored = torch.cat([wanted[:, :4], -wanted[:, 4:]], 1)
    own, other = (F.smooth_l1_loss(codes, each, reduction="none", beta=LOSS_BETA).sum(1) for each in (wanted, mirrored))
    tilt = torch.minimum(boxes[:, 4].sin().abs(), boxes[:, 4].cos().abs())
    return torch.where(tilt * boxes[:, 2] < NEARLY_UPRIGHT * boxes[:, 3], own.minimum(other), own)
