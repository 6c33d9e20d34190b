"""The training loop."""

import math
import time
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils.torch_utils import ModelEMA

from remotedet.data.augment import Labelled
from remotedet.data.training_set import TrainingSet
from remotedet.engine.checkpoint import Checkpoint, save_checkpoint
from remotedet.engine.hardware import Hardware
from remotedet.engine.history import SCORE_RULES, History, save_curves, save_history
from remotedet.engine.loading import load_batches, to_input
from remotedet.engine.optimizer import build_optimizer, learning_rate
from remotedet.engine.pictures import batch_picture, save_picture
from remotedet.engine.progress import progress_bar
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.engine.validator import LabelledSplit, validate
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.nn.detector import Detector
from remotedet.options import TrainOptions, ValOptions

# YOLOv5's learning rates suit a loss summed over 64 images. Scaling the mean by 64 keeps them right for any batch.
LOSS_SCALE = 64
MAX_GRADIENT_NORM = 10.0
SAVE_INTERVAL_SECONDS = 600  # within an epoch
PICTURED_BATCHES = 3


@dataclass
class Progress:
    """How far a run has come."""

    epoch_losses: list[float]  # summed so far
    batches: int = 0
    seconds: float = 0.0
    history: History = field(default_factory=list)
    best_epoch: int = 0
    best_fitness: float = 0.0
    finished: bool = False


class Trainer:
    def __init__(
        self,
        detector: Detector,
        training_set: TrainingSet,
        val_split: LabelledSplit | None,
        options: TrainOptions,
        hardware: Hardware,
        folder: Path,
    ) -> None:
        self.model = detector.to(hardware.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.training_set, self.val_split = training_set, val_split
        self.options, self.hardware, self.folder = options, hardware, folder
        self.average = ModelEMA(self.model)
        self.optimizer = build_optimizer(self.model, options)
        self.batches_per_epoch = math.ceil(len(training_set) / options.batch)
        self.batches_per_step = max(round((options.nbs or options.batch) / options.batch), 1)
        self.progress = Progress([0.0] * len(detector.head.loss_parts))
        self._saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        self.average.ema.load_state_dict(checkpoint.weights)
        self.average.updates = state["average_updates"]
        self.optimizer.load_state_dict(state["optimizer"])
        self.progress = Progress(**state["progress"])
        best = self.folder / "weights" / "best.pt"
        if self.progress.best_epoch and not best.exists():  # it stayed behind with the original run
            self.progress.best_fitness = 0.0
            save_checkpoint(self._checkpoint(None), best)

    def run(self) -> None:
        progress = self.progress
        with self.hardware.in_use():
            self._save_last()
            while not progress.finished:
                self._train_epoch()
                self._end_epoch()
        save_history(progress.history, self.folder)
        if self.options.plots:
            save_curves(progress.history, self.folder)

    def _train_epoch(self) -> None:
        options, progress = self.options, self.progress
        epoch, done = divmod(progress.batches, self.batches_per_epoch)
        remaining = self.training_set.order(epoch)[done * options.batch :]
        draw = partial(self.training_set.draw, epoch)
        batches = load_batches(draw, remaining, options.batch, options.workers, self.hardware.device)
        bar = progress_bar(batches, f"epoch {epoch + 1}/{options.epochs}", self.batches_per_epoch - done)
        for samples in bar:
            if options.plots and progress.batches < PICTURED_BATCHES:
                picture = batch_picture(samples, self.training_set.modalities)
                save_picture(self.folder / f"train_batch{progress.batches}.jpg", picture)
            losses = self._accumulate_gradients(samples)
            progress.epoch_losses = np.add(progress.epoch_losses, losses).tolist()
            bar.set_description(f"epoch {epoch + 1}/{options.epochs}  loss {sum(losses):.4f}")
            done += 1
            last = done == self.batches_per_epoch
            stepping = last or done % self.batches_per_step == 0
            if stepping:
                self._step()
            progress.batches += 1
            if stepping and not last and time.monotonic() - self._saved_at > SAVE_INTERVAL_SECONDS:
                self._save_last()

    def _accumulate_gradients(self, samples: list[Labelled]) -> list[float]:
        device = self.hardware.device
        with self.hardware.autocast():
            maps = self.model(to_input([sample.pixels for sample in samples], device))
        parts = self.model.head.loss(maps, _targets(samples), self.options)
        # A short last batch counts for its share, so that a few images do not get a whole step.
        full_step = min(self.options.batch * self.batches_per_step, len(self.training_set))
        (parts.sum() * (LOSS_SCALE * len(samples) / full_step)).backward()
        return parts.tolist()

    def _step(self) -> None:
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        if not norm.isfinite():
            raise UserError(f"Training diverged: the gradient is not finite. Try a lower lr0 than {self.options.lr0}.")
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.progress.batches, self.batches_per_epoch, self.options)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.average.update(self.model)

    def _end_epoch(self) -> None:
        options, progress = self.options, self.progress
        epoch = len(progress.history) + 1
        progress.finished = epoch == options.epochs
        sums = zip(self.model.head.loss_parts, progress.epoch_losses, strict=True)
        means = {part: total / self.batches_per_epoch for part, total in sums}
        row = {
            "epoch": epoch,
            "lr": self.optimizer.param_groups[0]["lr"],
            **{f"{part}_loss": mean for part, mean in means.items()},
        }
        summary = "  ".join(f"{part} {mean:.4f}" for part, mean in means.items())
        if self.val_split and (options.val or progress.finished):
            runtime = TorchRuntime(self.average.ema, self._checkpoint(None).card, self.hardware)
            scores = validate(runtime, self.val_split, ValOptions(batch=options.batch, workers=options.workers))
            row |= {name: getattr(scores, name) for name in SCORE_RULES}
            summary += f"  mAP50 {scores.map50:.4f}  mAP50-95 {scores.map50_95:.4f} (polygon IoU, area rule)"
        LOGGER.info(f"epoch {epoch}/{options.epochs}  {summary}")
        if "map50_95" in row or progress.finished:
            self._keep_if_best(epoch, row.get("map50_95", 0.0))
        progress.epoch_losses = [0.0] * len(means)
        progress.history.append(row | {"time": progress.seconds + time.monotonic() - self._saved_at})
        self._save_last()
        save_history(progress.history, self.folder)

    def _keep_if_best(self, epoch: int, fitness: float) -> None:
        progress, patience = self.progress, self.options.patience
        if fitness > progress.best_fitness or not progress.best_fitness:
            progress.best_epoch, progress.best_fitness = epoch, fitness
            # Written before last.pt: a run killed between the two repeats this epoch and writes it again.
            save_checkpoint(self._checkpoint(None), self.folder / "weights" / "best.pt")
        elif patience and epoch - progress.best_epoch >= patience and not progress.finished:
            LOGGER.info(f"Stopping early: no better score in {patience} epochs.")
            progress.finished = True

    def _save_last(self) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self._saved_at
        self._saved_at = now
        state = {
            "weights": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "average_updates": self.average.updates,
            "progress": asdict(self.progress),
            "label_checksum": self.training_set.label_checksum,
        }
        save_checkpoint(self._checkpoint(state), self.folder / "weights" / "last.pt")

    def _checkpoint(self, training: dict[str, Any] | None) -> Checkpoint:
        weights, data = self.average.ema.state_dict(), self.training_set
        return Checkpoint(
            self.model.architecture, weights, data.border, data.canvas[::-1], asdict(self.options), training
        )


def _targets(samples: list[Labelled]) -> Tensor:
    rows = [np.column_stack([np.full(len(s.boxes), index), s.classes, s.boxes]) for index, s in enumerate(samples)]
    return torch.from_numpy(np.concatenate(rows)).float()
