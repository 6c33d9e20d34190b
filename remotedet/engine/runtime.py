"""What validation and prediction need of a trained model, whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from remotedet.data.tiling import Tiling, choose_tiling
from remotedet.engine.hardware import Hardware
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import DetectOptions
from remotedet.options.tiling import TileOptions


@dataclass(frozen=True)
class ModelCard:
    names: tuple[str, ...]
    modalities: tuple[str, ...]
    imgsz: tuple[int, int]  # frames are resized to fit this height and width
    border: int
    gt: str
    tiles: TileOptions = field(default_factory=TileOptions)  # tile is 0 if training turned it off, None if unset
    modality_dropout: float = 0.0  # above 0, it has learnt to do without either sensor
    realign: bool = False
    follow: str = "rgb"  # the camera that its boxes stay with when the two drift apart

    def realigns(self, asked: bool | None) -> bool:
        return self.realign if asked is None else asked

    def usable(self, sources: Mapping[str, Any]) -> dict[str, Any]:
        """Of the user's `rgb` and `tir`, each None if not given, those that the model will see."""
        used = {modality: sources[modality] for modality in self.modalities if sources[modality] is not None}
        if len(used) < len(self.modalities) and not (used and self.modality_dropout):
            needs = " and ".join(f"{modality}=" for modality in self.modalities)
            cause = " Only a model trained with modality_dropout= predicts from one alone." if used else ""
            raise UserError(f"This model needs {needs}.{cause}")
        for modality, source in sources.items():
            if source is not None and modality not in used:
                LOGGER.warning(f"This model was trained on {self.modalities[0]} alone; {modality}= is not used.")
        return used


@dataclass
class Runtime(ABC):
    name: str
    card: ModelCard
    hardware: Hardware
    stride: int
    shape: tuple[int, int] | None = None  # the only height and width that it takes, if it is so fixed

    def image_bound(self, imgsz: tuple[int, int] | None) -> tuple[int, int]:
        if self.shape is None or imgsz is None:
            return imgsz or self.card.imgsz
        long_side = (max(self.card.imgsz),) * 2
        if imgsz not in (self.card.imgsz, self.shape, long_side):
            raise UserError(
                "This export takes {}x{} inputs only. ".format(*self.shape[::-1])
                + "Leave imgsz= out, or export again with that size or with dynamic=True."
            )
        return self.card.imgsz

    def tiling(self, options: DetectOptions) -> Tiling | None:
        tiling = choose_tiling(options, choose_tiling(self.card.tiles))
        if tiling and options.imgsz:
            tiling = tiling.resized(min(options.imgsz))
        if tiling and self.shape and tiling.side > min(self.shape):
            raise UserError(
                f"This export takes {self.shape[1]}x{self.shape[0]} inputs only, too small for tiles of {tiling.side}. "
                f"Use tile={min(self.shape)}, or export again with imgsz={tiling.side} or with dynamic=True."
            )
        return tiling

    @abstractmethod
    def candidates(self, frames: Sequence[np.ndarray], min_confidence: float) -> list[np.ndarray]:
        """For each (H, W, C) uint8 frame, float64 rows of (cx, cy, w, h, angle, confidence, class) before NMS."""
