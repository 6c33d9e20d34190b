"""The training loop. Every rank learns; rank 0 also validates, and writes the files."""

import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from remotedet.data.training_set import TrainingSet
from remotedet.engine.checkpoint import Checkpoint, save_checkpoint
from remotedet.engine.hardware import Hardware
from remotedet.engine.history import SCORE_RULES, History, save_curves, save_history
from remotedet.engine.learner import Learner
from remotedet.engine.optimizer import learning_rate
from remotedet.engine.pictures import batch_picture, save_picture
from remotedet.engine.progress import progress_bar
from remotedet.engine.team import Team
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.engine.training_batches import TrainingBatches
from remotedet.engine.validator import LabelledSplit, validate
from remotedet.log import LOGGER
from remotedet.nn.detector import Detector
from remotedet.options import TrainOptions, ValOptions

MOST_BATCHES_UNREAD = {"cpu": 1, "cuda": 50, "mps": 50}  # between looks at the losses, which wait for the device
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
        team: Team,
    ) -> None:
        self.training_set, self.val_split = training_set, val_split
        self.options, self.hardware, self.folder, self.team = options, hardware, folder, team
        self.learner = Learner(detector, options, hardware, team)
        self.batches = TrainingBatches(training_set, options, hardware.device, team)
        self.batches_per_epoch = math.ceil(len(training_set) / options.batch)
        self.batches_per_step = max(round((options.nbs or options.batch) / options.batch), 1)
        self.progress = Progress([0.0] * len(detector.head.loss_parts))
        self._saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint, state: dict[str, Any]) -> None:
        self.learner.restore(checkpoint.weights, state)
        self.progress = Progress(**state["progress"])
        best = self.folder / "weights" / "best.pt"
        if self.team.first and self.progress.best_epoch and not best.exists():  # it stayed behind with the original run
            self.progress.best_fitness = 0.0
            save_checkpoint(self._checkpoint(None), best)

    def run(self) -> None:
        progress = self.progress
        with self.hardware.in_use():
            self._save_last()
            while not progress.finished:
                self._train_epoch()
                progress.finished = self.team.from_first(self._end_epoch)
        if self.team.first:
            save_history(progress.history, self.folder)
            if self.options.plots:
                save_curves(progress.history, self.folder)

    def _train_epoch(self) -> None:
        options, progress = self.options, self.progress
        epoch, done = divmod(progress.batches, self.batches_per_epoch)
        title, read = f"epoch {epoch + 1}/{options.epochs}", done
        full_step = min(options.batch * self.batches_per_step, len(self.training_set))
        most_unread = MOST_BATCHES_UNREAD[self.hardware.device.type]
        bar = progress_bar(self.batches.epoch(epoch, done), title, self.batches_per_epoch - done)
        for batch in bar:
            if options.plots and self.team.first and progress.batches < PICTURED_BATCHES:
                picture = batch_picture(batch.samples(), self.training_set.modalities)
                save_picture(self.folder / f"train_batch{progress.batches}.jpg", picture)
            done += 1
            last = done == self.batches_per_epoch
            stepping = last or done % self.batches_per_step == 0
            self.learner.accumulate(batch, full_step, stepping)
            if stepping:
                self.learner.step(learning_rate(progress.batches, self.batches_per_epoch, options))
            progress.batches += 1
            if last or (stepping and done - read >= most_unread):
                for losses in self.learner.read_losses():
                    progress.epoch_losses = np.add(progress.epoch_losses, losses).tolist()
                read = done
                bar.set_description(f"{title}  loss {sum(losses):.4f}")
                if not last and time.monotonic() - self._saved_at > SAVE_INTERVAL_SECONDS:
                    self._save_last()

    def _end_epoch(self) -> bool:
        """Whether the run has finished."""
        options, progress, learner = self.options, self.progress, self.learner
        epoch = len(progress.history) + 1
        progress.finished = epoch == options.epochs
        sums = zip(learner.model.head.loss_parts, progress.epoch_losses, strict=True)
        means = {part: total / self.batches_per_epoch for part, total in sums}
        row = {
            "epoch": epoch,
            "lr": learner.optimizer.param_groups[0]["lr"],
            **{f"{part}_loss": mean for part, mean in means.items()},
        }
        summary = "  ".join(f"{part} {mean:.4f}" for part, mean in means.items())
        if self.val_split and (options.val or progress.finished):
            runtime = TorchRuntime(learner.average.ema, self._checkpoint(None).card, self.hardware)
            batch = math.ceil(options.batch / self.team.size)
            scores = validate(runtime, self.val_split, ValOptions(batch=batch, workers=options.workers))
            row |= {name: getattr(scores, name) for name in SCORE_RULES}
            summary += f"  mAP50 {scores.map50:.4f}  mAP50-95 {scores.map50_95:.4f} (polygon IoU, area rule)"
        LOGGER.info(f"epoch {epoch}/{options.epochs}  {summary}")
        if "map50_95" in row or progress.finished:
            self._keep_if_best(epoch, row.get("map50_95", 0.0))
        progress.epoch_losses = [0.0] * len(means)
        progress.history.append(row | {"time": progress.seconds + time.monotonic() - self._saved_at})
        self._save_last()
        save_history(progress.history, self.folder)
        return progress.finished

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
        if not self.team.first:
            return
        now = time.monotonic()
        self.progress.seconds += now - self._saved_at
        self._saved_at = now
        state = self.learner.state() | {
            "progress": asdict(self.progress),
            "label_checksum": self.training_set.label_checksum,
        }
        save_checkpoint(self._checkpoint(state), self.folder / "weights" / "last.pt")

    def _checkpoint(self, training: dict[str, Any] | None) -> Checkpoint:
        learner, data = self.learner, self.training_set
        learner.require_finite_weights()  # so that diverged ones never take the place of good ones
        weights, options = learner.average.ema.state_dict(), asdict(self.options)
        rig = data.rig.content() if data.rig else None
        return Checkpoint(learner.model.architecture, weights, data.border, data.canvas[::-1], options, training, rig)
