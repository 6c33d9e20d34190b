"""Oriented R-CNN (Xie et al., ICCV 2021): a feature pyramid, oriented proposals, and a box head on their features."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from remotedet.geometry import canonical_boxes
from remotedet.nn.heads.base import Head, confident
from remotedet.nn.heads.orcnn_coders import decode_refinements, encode_refinements
from remotedet.nn.heads.orcnn_options import RCNNOptions
from remotedet.nn.heads.orcnn_pyramid import Pyramid
from remotedet.nn.heads.orcnn_rpn import OrientedRPN
from remotedet.nn.heads.orcnn_sampling import sample_regions
from remotedet.nn.transfer import upload
from remotedet.ops.roi_align import rotated_roi_align
from remotedet.options import TrainOptions

LEAST_CELLS = 14  # a region reads the coarsest level on which it is this many cells across


class OrientedRCNN(Head):
    """Its maps are the pyramid's, in the network's precision, and then the RPN's outputs, which have one more level."""

    loss_parts = ("rpn_obj", "rpn_box", "cls", "box")
    class_layer = ("scores", 1)  # the background comes first
    hidden_layers = ("pyramid", "rpn.conv", "layers")
    recipe: ClassVar = {"obj": 1.0, "cls": 1.0, "box": 1.0}
    stray_share = 0.02
    batches: Tensor

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, **named: Any) -> None:
        super().__init__(strides)
        if any(coarser != 2 * finer for finer, coarser in pairwise(strides)):
            raise ValueError(f"each of its inputs must have twice the stride of the one before, not {list(strides)}")
        self.options = options = RCNNOptions.named(**named)
        self.pyramid = Pyramid(channels, options.width, options.norm)
        self.rpn = OrientedRPN([*strides, 2 * strides[-1]], options)
        first, second = (_linear(width, options.hidden) for width in (options.width * options.bins**2, options.hidden))
        self.layers = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True))
        self.scores, self.boxes = _linear(options.hidden, 1 + classes, 0.01), _linear(options.hidden, 5, 0.001)
        # This count seeds the sampling. It is saved with the weights, so a resumed run draws what an unbroken one does.
        self.register_buffer("batches", torch.tensor(0))

    def fit(self, sides: Tensor) -> None:
        self.rpn.fit(sides)

    def prepare(self, levels: list[Tensor]) -> list[Tensor]:
        levels = self.pyramid(levels)
        outputs = [self.rpn(level) for level in (*levels, F.max_pool2d(levels[-1], 1, 2))]
        return [*(level.permute(0, 2, 3, 1) for level in levels), *outputs]

    def loss(self, maps: list[Tensor], targets: Tensor, options: TrainOptions) -> Tensor:
        device, outputs = maps[0].device, maps[len(self.strides) :]
        proposals, filled = (each.cpu() for each in self.rpn.propose(outputs, self.options.training_proposals))
        random = np.random.default_rng([options.seed, int(self.batches)])
        self.batches += 1
        boxes = torch.from_numpy(canonical_boxes(targets[:, 2:])).float()
        owned = [targets[:, 0] == image for image in range(len(proposals))]
        objectness, rpn_boxes = self.rpn.loss(outputs, [boxes[own] for own in owned], random)

        samples = []
        for image, own in enumerate(owned):
            candidates = proposals[image, filled[image]]
            regions, owners = sample_regions(candidates, boxes[own], self.options.region_samples, random)
            labels = F.pad(targets[own, 1][owners].long() + 1, (0, len(regions) - len(owners)))
            codes = encode_refinements(boxes[own][owners], regions[: len(owners)])
            samples.append((regions, torch.full_like(labels, image), labels, codes))
        regions, images, labels, wanted = (torch.cat(column) for column in zip(*samples, strict=True))
        regions, images, labels, wanted, positive = (
            upload(each, device) for each in (regions, images, labels, wanted, labels.nonzero()[:, 0])
        )
        logits, codes = self.judge(self.pool(maps, regions, images), maps[0].dtype)
        classes = F.cross_entropy(logits, labels, label_smoothing=options.label_smoothing)
        refined = F.smooth_l1_loss(codes.index_select(0, positive), wanted, reduction="sum") / max(len(labels), 1)
        return torch.stack(
            [options.obj * objectness, options.box * rpn_boxes, options.cls * classes, options.box * refined]
        )

    def forward(self, maps: list[Tensor], min_confidence: float) -> list[Tensor]:
        rows = self.decode_all(maps)
        confidences, classes = rows[..., 5:].max(2)
        kept = confident(confidences, min_confidence)
        image, place = upload(kept.nonzero(), rows.device).unbind(1)
        found = torch.column_stack([rows[image, place, :5], confidences[image, place], classes[image, place]])
        return list(found.split(kept.sum(1).tolist()))

    def decode_all(self, maps: list[Tensor]) -> Tensor:
        """One row a proposal. If an image has too few, the rest are zeros."""
        proposals, filled = self.rpn.propose(maps[len(self.strides) :], self.options.proposals)
        images = torch.arange(proposals.shape[0], device=proposals.device)[:, None]
        logits, codes = self.judge(self.pool(maps, proposals, images), maps[0].dtype)
        rows = torch.cat([decode_refinements(codes, proposals), logits.softmax(2)[..., 1:]], 2)
        return torch.where(upload(filled, rows.device)[..., None], rows, 0.0)

    def pool(self, maps: list[Tensor], regions: Tensor, images: Tensor) -> Tensor:
        areas = regions[..., 2] * regions[..., 3]
        levels = torch.zeros_like(areas, dtype=torch.long)
        for stride in self.strides[1:]:
            levels = levels + (areas >= (LEAST_CELLS * stride) ** 2).long()
        pyramid, options = maps[: len(self.strides)], self.options
        return rotated_roi_align(pyramid, self.strides, regions, images, levels, options.bins, options.bin_samples)

    def judge(self, pooled: Tensor, precision: torch.dtype) -> tuple[Tensor, Tensor]:
        """Each region's class logits and refinement. The two wide layers run in `precision`."""
        with nullcontext() if precision == torch.float32 else torch.autocast(pooled.device.type, precision):
            features = self.layers(pooled.flatten(-3)).float()
        return self.scores(features), self.boxes(features)


def _linear(inputs: int, outputs: int, deviation: float | None = None) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=deviation or (2 / (inputs + outputs)) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer
