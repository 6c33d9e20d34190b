"""A model's backbone as an image classifier."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from remotedet.nn.builder import build_detector
from remotedet.nn.detector import Architecture, Detector
from remotedet.nn.heads.base import float_maps
from remotedet.nn.transfer import upload
from remotedet.options import TrainOptions


class ClassifierHead(nn.Module):
    prepare = staticmethod(float_maps)

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.norm, self.scores = nn.LayerNorm(channels), nn.Linear(channels, classes)

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.scores(self.norm(maps[0].mean((1, 2))))

    def loss(self, maps: list[Tensor], soft_labels: Tensor, options: TrainOptions) -> Tensor:
        return F.cross_entropy(self(maps), upload(soft_labels, maps[0].device))[None]


def build_classifier(architecture: Architecture) -> Detector:
    """The backbone keeps the names that it has in the detector, so its weights load there as they are."""
    whole, rows = build_detector(architecture), len(architecture.backbone)
    sources = [*whole.sources[:rows], rows - 1, [rows]]
    network = Detector(architecture, list(whole.backbone), [nn.Identity()], whole.head, sources, whole.stride)
    with torch.no_grad():
        (features,) = network.eval().levels([torch.zeros(1, 3, 2 * whole.stride, 2 * whole.stride)])
    network.head = ClassifierHead(features.shape[1], len(architecture.names))  # type: ignore[assignment]
    return network
