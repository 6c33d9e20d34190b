"""The network: a backbone stream per modality, fusion between them, and one neck and head."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from remotedet.modalities import channel_slices
from remotedet.nn.fusion import CFM
from remotedet.nn.heads.base import Head
from remotedet.nn.sensor_loss import presence, silence


@dataclass(frozen=True)
class Architecture:
    """Plain data from which the same network can be built again."""

    backbone: list[list[Any]]
    head: list[list[Any]]
    multipliers: list[float]  # depth, width, max channels
    scale: str
    modalities: tuple[str, ...]
    fusion: str
    names: tuple[str, ...]
    mirror: bool = False  # filters come in mirror-image pairs
    loses_sensors: bool = False  # a flat input counts as absent


class PerModality(nn.ModuleDict):
    """A backbone row: one copy of a layer for each stream."""

    def forward(self, streams: list[Any]) -> list[Tensor]:
        return [layer(x) for layer, x in zip(self.values(), streams, strict=True)]


class Detector(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        backbone: Sequence[nn.Module],
        neck: Sequence[nn.Module],
        head: Head,
        sources: Sequence[int | list[int]],
        stride: int,
    ) -> None:
        super().__init__()
        self.architecture, self.sources, self.stride = architecture, sources, stride
        self.backbone, self.neck, self.head = nn.ModuleList(backbone), nn.ModuleList(neck), head
        # Outputs that only the next row reads are dropped as soon as it has run.
        self.kept = {
            source
            for row, named in enumerate(sources)
            for source in (named if isinstance(named, list) else [named])
            if source != row - 1
        }

    def forward(self, images: Tensor, present: Tensor | None = None) -> list[Tensor]:
        """The head's maps, from 0-1 images (B, C, H, W) with the modalities stacked."""
        slices = channel_slices(self.architecture.modalities).values()
        streams = [images[:, part].contiguous(memory_format=torch.channels_last) for part in slices]
        return self.forward_streams(streams, present)

    def forward_streams(self, streams: list[Tensor], present: Tensor | None = None) -> list[Tensor]:
        return self.head.prepare(self.levels(streams, present))

    def levels(self, streams: list[Tensor], present: Tensor | None = None) -> list[Tensor]:
        """The (B, C, H, W) outputs of the rows that the head reads. Training says which sensors are `present`."""
        layers = list(self.backbone)
        meeting = next((row for row, layer in enumerate(layers) if isinstance(layer, CFM)), len(layers))
        outputs = self._run(layers[:meeting], 0, {-1: streams})
        if self.architecture.loses_sensors:
            present = presence(streams) if present is None else present
            outputs = {row: silence(apart, present) for row, apart in outputs.items()}
        outputs = self._run(layers[meeting:], meeting, outputs)
        outputs = {index: sum(streams[1:], streams[0]) for index, streams in outputs.items()}  # Eq. 2
        outputs = self._run(self.neck, len(self.backbone), outputs)
        read: Any = self.sources[-1]
        return [outputs[index] for index in read]

    def _run(self, layers: Iterable[nn.Module], first_row: int, outputs: dict[int, Any]) -> dict[int, Any]:
        for row, layer in enumerate(layers, first_row):
            source = self.sources[row]
            outputs[row] = layer([outputs[index] for index in source] if isinstance(source, list) else outputs[source])
            if row - 1 not in self.kept:
                del outputs[row - 1]
        return outputs
