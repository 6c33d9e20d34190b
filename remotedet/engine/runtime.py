"""What validation and prediction need of a trained model, whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remotedet.engine.hardware import Hardware
from remotedet.errors import UserError


@dataclass(frozen=True)
class ModelCard:
    names: tuple[str, ...]
    modalities: tuple[str, ...]
    imgsz: tuple[int, int]  # frames are resized to fit this height and width
    border: int
    gt: str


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

    @abstractmethod
    def candidates(self, frames: Sequence[np.ndarray], min_confidence: float) -> list[np.ndarray]:
        """For each (H, W, C) uint8 frame, float64 rows of (cx, cy, w, h, angle, confidence, class) before NMS."""
