"""The pretrain verb: trains a model's backbone as a classifier, on one device or several."""

import math
import sys
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from remotedet.data.class_folders import ClassFolders
from remotedet.engine.backbone_file import read_unfinished, save_backbone
from remotedet.engine.hardware import cores_per_rank, select_devices, select_hardware
from remotedet.engine.launcher import launch
from remotedet.engine.learner import Learner
from remotedet.engine.loading import as_images
from remotedet.engine.optimizer import learning_rate
from remotedet.engine.progress import progress_bar, verbosity
from remotedet.engine.run_folder import create_run_folder, replacing
from remotedet.engine.team import Team
from remotedet.engine.trainer import MOST_BATCHES_UNREAD
from remotedet.engine.training_batches import Batch
from remotedet.engine.training_run import RESUMABLE_CHANGES
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.nn.classifier import build_classifier
from remotedet.nn.detector import Architecture
from remotedet.nn.model_file import ModelFile
from remotedet.options import PretrainOptions, RunOptions, TrainOptions, parse_values

LEARNER_OPTIONS = (
    *(entry.name for entry in fields(RunOptions)),
    "epochs",
    "optimizer",
    "weight_decay",
    "warmup_epochs",
)


def pretrain(model: ModelFile, given: dict[str, Any], team: Team) -> Path:
    """Returns the run's folder."""
    chosen = parse_values(PretrainOptions, given)
    stored = team.from_first(partial(read_unfinished, Path(chosen["resume"]))) if "resume" in chosen else None
    if stored:
        for name in chosen.keys() - RESUMABLE_CHANGES:
            if chosen[name] != stored["options"][name]:
                raise UserError(
                    f"{name}={chosen[name]} differs from the run being resumed ({stored['options'][name]})."
                )
    options = PretrainOptions(**(stored["options"] if stored else {}) | chosen)
    if options.data is None:
        raise UserError("pretrain needs data=, a folder with train/CLASS/ and val/CLASS/ folders of images.")
    if team.size == 1 and (ranks := len(select_devices(options.device))) > 1:
        return launch(partial(pretrain, model, given), ranks)
    with verbosity(options.verbose):
        run = Pretrainer(model, replace(options, data=str(Path(options.data).absolute())), stored, team)
        run.run()
    return run.folder


class Pretrainer:
    def __init__(self, model: ModelFile, options: PretrainOptions, stored: dict[str, Any] | None, team: Team) -> None:
        self.options, self.team = options, team
        rate = 0.001 * math.sqrt(options.batch / 1024) if options.lr0 is None else options.lr0
        shared = {name: getattr(options, name) for name in LEARNER_OPTIONS}
        self.recipe = TrainOptions(**shared, lr0=rate, lrf=0.01, cos_lr=True, momentum=0.9)
        self.hardware = select_hardware(self.recipe)
        self.train, self.val = (ClassFolders(Path(str(options.data)), split, options) for split in ("train", "val"))
        names = tuple(stored["architecture"]["names"] if stored else self.train.names)
        for split in (self.train, self.val):
            if differing := sorted(set(names) ^ set(split.names)):
                raise UserError(f"The class '{differing[0]}' is not in both train/ and val/, or is new to this run.")
        self.own_batch = min(options.batch, len(self.train)) // (2 * team.size) * 2  # Mixup takes images two by two
        if not self.own_batch:
            raise UserError(f"pretrain needs a batch of at least two images for each of its {team.size} ranks.")
        torch.manual_seed(options.seed)
        architecture = (
            Architecture(**stored["architecture"])
            if stored
            else model.architecture(options.scale, ("rgb",), "cfm", names)
        )
        self.learner = Learner(build_classifier(architecture), self.recipe, self.hardware, team)
        self.history: list[dict[str, float]] = stored["history"] if stored else []
        if stored:
            self.learner.restore(stored["weights"], stored["training"])
        self.folder = team.from_first(self._own_folder)

    def run(self) -> None:
        sizes = f"{len(self.train):,} images of {len(self.train.names):,} classes"
        LOGGER.info(f"Pretraining on {sizes} on {self.hardware}. Results go to {self.folder}")
        with self.hardware.in_use():
            for epoch in range(len(self.history), self.options.epochs):
                row = {"epoch": epoch + 1, "loss": self._train_epoch(epoch), **self._accuracy()}
                LOGGER.info("epoch {epoch}  loss {loss:.4f}  top-1 {top1:.4f}  top-5 {top5:.4f}".format(**row))
                self.history.append(row)
                self.team.from_first(self._save)
        LOGGER.info(f"Finished. Train a detector with pretrained={self.folder / 'weights' / 'best.pt'}")

    def _own_folder(self) -> Path:
        last = Path(self.options.resume or "").absolute()
        if last.match("weights/last.pt") and (last.parents[1] / "results.csv").is_file():
            return last.parents[1]
        folder = create_run_folder("pretrain", self.options)
        (folder / "weights").mkdir()
        return folder

    def _batches(self, split: ClassFolders, epoch: int, groups: list[list[int]]) -> Iterator[tuple[Tensor, Tensor]]:
        # Only forked workers can do without a `__main__` guard in the user's script.
        forks = self.hardware.device.type == "cuda" and sys.platform == "linux"
        workers = min(self.options.workers, cores_per_rank(logical=True)) if forks else 0
        options: Any = (
            {"num_workers": workers, "multiprocessing_context": "fork", "pin_memory": True} if workers else {}
        )
        return iter(DataLoader(groups, batch_size=None, collate_fn=partial(split.batch, epoch), **options))  # type: ignore[arg-type]

    def _train_epoch(self, epoch: int) -> float:
        team, whole = self.team, self.own_batch * self.team.size
        steps, losses = len(self.train) // whole, []
        order = np.random.default_rng([self.options.seed, epoch]).permutation(len(self.train))[: steps * whole]
        batches = self._batches(self.train, epoch, order.reshape(steps, team.size, -1)[:, team.rank].tolist())
        for step, (pixels, labels) in enumerate(progress_bar(batches, f"epoch {epoch + 1}", steps), 1):
            self.learner.accumulate(Batch(pixels, labels, self.own_batch, whole), whole, stepping=True)
            self.learner.step(learning_rate(epoch * steps + step - 1, steps, self.recipe))
            if step == steps or step % MOST_BATCHES_UNREAD[self.hardware.device.type] == 0:
                losses += self.learner.read_losses()
        return float(np.mean(losses))

    @torch.no_grad()
    def _accuracy(self) -> dict[str, float]:
        network, device = self.learner.average.ema, self.hardware.device
        own = list(range(self.team.rank, len(self.val), self.team.size))
        groups = [own[start : start + self.own_batch] for start in range(0, len(own), self.own_batch)]
        hits = torch.zeros(2, device=device)
        for pixels, labels in self._batches(self.val, 0, groups):
            with self.hardware.autocast():
                maps = network(as_images(pixels, device))
            right = network.head(maps).argsort(1, descending=True)[:, :5] == labels.to(device)[:, None]
            hits += torch.stack([right[:, 0].sum(), right.sum()])
        return dict(zip(("top1", "top5"), (self.team.sum(hits) / len(self.val)).tolist(), strict=True))

    def _save(self) -> None:
        learner, weights = self.learner, self.folder / "weights"
        learner.require_finite_weights()
        averaged = learner.average.ema.state_dict()
        facts = {"architecture": asdict(learner.model.architecture), "options": asdict(self.options)}
        if self.history[-1]["top1"] >= max(row["top1"] for row in self.history) or not (weights / "best.pt").exists():
            save_backbone(weights / "best.pt", averaged, **facts)
        with replacing(self.folder / "results.csv") as file:
            pd.DataFrame(self.history).to_csv(file, index=False, float_format="%.6g")
        save_backbone(weights / "last.pt", averaged, **facts, history=self.history, training=learner.state())
