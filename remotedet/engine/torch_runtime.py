"""Runs a network in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch

from remotedet.engine.hardware import Hardware
from remotedet.engine.loading import to_input
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.nn.detector import Detector
from remotedet.nn.folding import fold_for_inference


class TorchRuntime(Runtime):
    def __init__(self, detector: Detector, card: ModelCard, hardware: Hardware) -> None:
        super().__init__("PyTorch", card, hardware, detector.stride)
        self.network = fold_for_inference(detector, hardware.device, hardware.bf16)

    @torch.inference_mode()
    def candidates(self, frames: Sequence[np.ndarray], min_confidence: float) -> list[np.ndarray]:
        with self.hardware.in_use():
            with self.hardware.autocast():
                maps = self.network(to_input(frames, self.hardware.device))
            return [rows.cpu().double().numpy() for rows in self.network.head(maps, min_confidence)]
