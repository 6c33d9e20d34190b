"""YOLOv5's anchor head with CSL angles."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from remotedet.nn.heads.anchor_level import CSLLevel
from remotedet.nn.heads.anchor_loss import anchor_loss
from remotedet.nn.heads.base import MAX_CANDIDATES, Head, confident
from remotedet.nn.heads.csl import decode_angles
from remotedet.nn.transfer import upload
from remotedet.options import TrainOptions

MAX_FITTED_BOXES = 20_000


class CSLHead(Head):
    loss_parts = ("box", "obj", "cls", "angle")
    class_layer = ("dense", 5)

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], classes: int, anchors: int = 3, bins: int = 180
    ) -> None:
        super().__init__(strides)
        self.levels = nn.ModuleList(
            CSLLevel(width, stride, classes, anchors, bins) for width, stride in zip(channels, strides, strict=True)
        )

    def each_level(self) -> list[CSLLevel]:
        return [level for level in self.levels if isinstance(level, CSLLevel)]

    def fit(self, sides: Tensor) -> None:
        """k-means on the logarithm of the sides; small anchors go to the fine levels."""
        if not len(sides):
            return
        levels = self.each_level()
        count = sum(len(level.anchors) for level in levels)
        points = sides.float().clamp(min=2).log()
        points = points[points.sum(1).argsort(stable=True)][:: len(points) // MAX_FITTED_BOXES + 1]
        # Starting from quantiles of the area needs no random draw.
        centres = points[((torch.arange(count) + 0.5) / count * len(points)).long()]
        for _ in range(30):
            nearest = (points[:, None] - centres).square().sum(2).argmin(1)
            centres = centres.scatter_reduce(0, nearest[:, None].expand(-1, 2), points, "mean", include_self=False)
        anchors = centres[centres.sum(1).argsort(stable=True)].exp()
        for level, share in zip(levels, anchors.chunk(len(levels)), strict=True):
            level.set_anchors(share)

    def loss(self, maps: list[Tensor], targets: Tensor, options: TrainOptions) -> Tensor:
        return anchor_loss(self.each_level(), maps, targets, options)

    def forward(self, maps: list[Tensor], min_confidence: float) -> list[Tensor]:
        levels, batch, device = self.each_level(), len(maps[0]), maps[0].device
        raws = [level(features) for level, features in zip(levels, maps, strict=True)]
        confidences = [(raw[:, 4].sigmoid() * raw[:, 5:].amax(1).sigmoid()).view(batch, -1) for raw in raws]
        kept = confident(torch.cat(confidences, 1), min_confidence)
        rows, images = [], []
        masks = kept.split([some.shape[1] for some in confidences], 1)
        for level, features, raw, confidence, mask in zip(levels, maps, raws, confidences, masks, strict=True):
            chosen = mask.flatten().nonzero()[:, 0]
            images.append(chosen // mask.shape[1])
            for slots in upload(chosen, device).split(MAX_CANDIDATES):  # bounds the memory of the angle logits
                picked = raw.index_select(0, slots)
                boxes, logits = level.boxes_and_angle_logits(features, picked, slots)
                angles, classes = decode_angles(logits, level.offsets), picked[:, 5:].argmax(1)
                rows.append(torch.column_stack([boxes, angles, confidence.view(-1)[slots], classes]))
        by_image = upload(torch.cat(images).argsort(stable=True), device)
        return list(torch.cat(rows)[by_image].split(kept.sum(1).tolist()))

    def decode_all(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(
            [level.decode_all(features) for level, features in zip(self.each_level(), maps, strict=True)], 1
        )
