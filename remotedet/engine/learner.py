"""Turns batches into weight updates. Only `read_losses` and `require_finite_weights` wait for the device."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from ultralytics.utils.torch_utils import ModelEMA

from remotedet.engine.hardware import Hardware
from remotedet.engine.loading import as_images
from remotedet.engine.optimizer import build_optimizer
from remotedet.engine.team import Team
from remotedet.engine.training_batches import Batch
from remotedet.errors import UserError
from remotedet.nn.detector import Detector
from remotedet.nn.sensor_loss import add_lone_copies
from remotedet.options import TrainOptions

# YOLOv5's learning rates suit a loss summed over 64 images. Scaling the mean by 64 keeps them right for any batch.
LOSS_SCALE = 64
MAX_GRADIENT_NORM = 10.0
FIRST_FP16_SCALE, LEAST_FP16_SCALE = 2.0**16 / LOSS_SCALE, 2.0**-16


class Objective(nn.Module):
    """The network with its loss. DDP follows only the parameters that one forward call uses, the head's included."""

    def __init__(self, detector: Detector, options: TrainOptions, hardware: Hardware) -> None:
        super().__init__()
        self.detector, self.options, self.hardware = detector, options, hardware

    def forward(self, pixels: Tensor, targets: Tensor, step: int = 0) -> Tensor:
        present = None
        if self.detector.architecture.loses_sensors:
            present, targets = add_lone_copies(targets, len(pixels), self.options.modality_dropout, step)
        with self.hardware.autocast():
            maps = self.detector(as_images(pixels, self.hardware.device), present)
        return self.detector.head.loss(maps, targets, self.options)


class Learner:
    def __init__(self, detector: Detector, options: TrainOptions, hardware: Hardware, team: Team) -> None:
        self.options, self.team = options, team
        self.model = detector.to(hardware.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        with hardware.in_use():
            objective = Objective(self.model, options, hardware)
            self.objective = team.parallel(objective, hardware.device, _has_unread_rows(detector))
        self.average = ModelEMA(self.model)
        self.optimizer = build_optimizer(self.model, options)
        self.scaler = torch.amp.GradScaler(hardware.device.type, FIRST_FP16_SCALE, enabled=hardware.fp16)
        self._parameters = list(self.model.parameters())
        self._losses: list[Tensor] = []
        self._norms: list[Tensor] = []

    def accumulate(self, batch: Batch, full_step: int, stepping: bool) -> None:
        """`full_step` is the number of pairs in a step, over all ranks."""
        objective = self.objective
        with objective.no_sync() if isinstance(objective, DistributedDataParallel) and not stepping else nullcontext():
            parts = objective(batch.pixels, batch.targets, self.average.updates)
            # A short last batch counts for its share, so that a few images do not get a whole step.
            # DDP divides the gradients by the number of ranks.
            self.scaler.scale(parts.sum() * (LOSS_SCALE * batch.own * self.team.size / full_step)).backward()
        self._losses.append(parts.detach() * (batch.own / batch.total))

    def step(self, rate: float) -> None:
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)  # foreach=True raises on MPS
        if not self.scaler.is_enabled():  # in fp16 an overflow is routine, and the scaler skips that step
            self._norms.append(norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.average.update(self.model)

    def read_losses(self) -> list[list[float]]:
        """The loss parts of each batch since the last call. All ranks must call this together."""
        losses, norms = self.team.sum(torch.stack(self._losses)), self._norms
        self._losses, self._norms = [], []
        self._require_finite([losses, *norms], "the loss or its gradient")
        if self.scaler.get_scale() < LEAST_FP16_SCALE:
            raise self._diverged("the gradient")
        return losses.tolist()

    def require_finite_weights(self) -> None:
        self._require_finite([value for value in self.model.state_dict().values() if value.is_floating_point()])

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "average_updates": self.average.updates,
        }

    def restore(self, averaged: dict[str, Tensor], state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        self.average.ema.load_state_dict(averaged)
        self.average.updates = state["average_updates"]
        self.optimizer.load_state_dict(state["optimizer"])
        if state.get("scaler"):  # only a run in fp16 has one
            self.scaler.load_state_dict(state["scaler"])

    def _require_finite(self, tensors: list[Tensor], what: str = "a weight") -> None:
        if not torch.cat([tensor.flatten() for tensor in tensors]).isfinite().all():
            raise self._diverged(what)

    def _diverged(self, what: str) -> UserError:
        remedy = f"a lower lr0 than {self.options.lr0}" + ", or amp=False" * self.scaler.is_enabled()
        return UserError(f"Training diverged: {what} is not finite. Try {remedy}.")


def _has_unread_rows(detector: Detector) -> bool:
    """A model YAML may hold a row that no other reads. DDP must be told that its parameters get no gradient."""
    read = {row for named in detector.sources for row in (named if isinstance(named, list) else [named])}
    return not read.issuperset(range(len(detector.sources) - 1))
