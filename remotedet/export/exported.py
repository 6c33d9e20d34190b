"""Opens an export, and runs it in ONNX Runtime or OpenVINO."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from remotedet.engine.hardware import Hardware
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.errors import UserError
from remotedet.export.metadata import Metadata, parse_metadata
from remotedet.modalities import channel_slices
from remotedet.nn.heads.base import confident

Inputs = dict[str, np.ndarray]
Network = Callable[[Inputs], np.ndarray]


def named_inputs(frames: Sequence[np.ndarray], modalities: Sequence[str]) -> Inputs:
    stacked = np.stack(frames).transpose(0, 3, 1, 2)
    return {
        modality: np.divide(stacked[:, channels], 255, dtype=np.float32, order="C")
        for modality, channels in channel_slices(modalities).items()
    }


class ExportRuntime(Runtime):
    def __init__(self, name: str, metadata: Metadata, threads: int, network: Network) -> None:
        hardware = Hardware(torch.device("cpu"), threads, bf16=False)
        super().__init__(name, metadata.card, hardware, metadata.stride, metadata.shape)
        self.network = network

    def candidates(self, frames: Sequence[np.ndarray], min_confidence: float) -> list[np.ndarray]:
        # One at a time: a fixed export takes no more, and a batch is no faster on a CPU.
        outputs = (self.network(named_inputs([frame], self.card.modalities))[0] for frame in frames)
        return [_confident_rows(output, min_confidence) for output in outputs]


def _confident_rows(output: np.ndarray, min_confidence: float) -> np.ndarray:
    confidences = output[:, 5:].max(1)
    kept = confident(torch.from_numpy(confidences[None]), min_confidence)[0].numpy()
    return np.column_stack([output[kept, :5], confidences[kept], output[kept, 5:].argmax(1)]).astype(np.float64)


@dataclass(frozen=True)
class Exported:
    name: str
    metadata: Metadata
    load: Callable[[int], Network]  # given a number of threads

    @property
    def card(self) -> ModelCard:
        return self.metadata.card

    def runtime(self, threads: int) -> ExportRuntime:
        return ExportRuntime(self.name, self.metadata, threads, self.load(threads))


def read_export(path: Path) -> Exported:
    if not path.exists():
        raise UserError(f"There is no export at {path}. `remotedet export` writes one from a checkpoint.")
    if path.suffix.lower() == ".onnx":
        from remotedet.export.onnx_runtime import open_onnx

        name, (text, load) = "ONNX Runtime", open_onnx(path.read_bytes(), path)
    else:
        from remotedet.export.openvino_model import open_openvino

        name, (text, load) = "OpenVINO", open_openvino(path)
    return Exported(name, parse_metadata(text, path), load)
