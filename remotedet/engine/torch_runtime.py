"""Runs a network in PyTorch."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from remotedet.engine.cuda_graphs import GraphedNetwork, Network
from remotedet.engine.hardware import Hardware
from remotedet.engine.loading import as_images, stack_frames
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.nn.detector import Detector
from remotedet.nn.folding import fold_for_inference

_GPU_TURN = threading.Lock()  # a graph's buffers serve one call at a time, and a process captures one graph at a time


class TorchRuntime(Runtime):
    def __init__(self, detector: Detector, card: ModelCard, hardware: Hardware) -> None:
        super().__init__("PyTorch", card, hardware, detector.stride)
        self.network = fold_for_inference(detector, hardware.device, hardware.bf16, hardware.fp16)
        # From (B, H, W, C) bytes to the head's maps.
        self.maps: Network = partial(_maps, self.network, hardware)
        if hardware.device.type == "cuda":
            self.maps = GraphedNetwork(self.maps, hardware.device)

    @torch.inference_mode()
    def candidates(self, frames: Sequence[np.ndarray], min_confidence: float) -> list[np.ndarray]:
        device = self.hardware.device
        with _GPU_TURN if device.type == "cuda" else nullcontext(), self.hardware.in_use():
            found = self.network.head(self.maps(stack_frames(frames, device)), min_confidence)
            rows = torch.cat(found).cpu().double()
        return [some.numpy() for some in rows.split([len(some) for some in found])]


def _maps(network: Detector, hardware: Hardware, pixels: Tensor) -> list[Tensor]:
    with hardware.autocast():
        return network(as_images(pixels, hardware.device))
