"""Checkpoint files: tensors and plain data only, with a format version."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from remotedet.data.registration.rig import parse_rig
from remotedet.data.tiling import stored_tiling
from remotedet.engine.backbone_file import BACKBONE_FORMAT
from remotedet.engine.run_folder import replacing
from remotedet.engine.runtime import ModelCard
from remotedet.engine.stamp import require_readable, stamp
from remotedet.engine.trained_rig import RiggedCard
from remotedet.errors import UserError
from remotedet.nn.builder import build_detector
from remotedet.nn.detector import Architecture, Detector

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    weights: dict[str, Tensor]  # the moving average, which is what predicts
    border: int
    canvas: tuple[int, int]  # height and width of the training samples
    options: dict[str, Any]  # of the training run, with every default filled in
    training: dict[str, Any] | None = None  # what resuming needs; last.pt alone has it
    rig: dict[str, Any] | None = None  # a copy of the one that it was trained through

    @property
    def card(self) -> ModelCard:
        built, options = self.architecture, self.options
        tiles = stored_tiling(options)
        imgsz = (tiles.tile, tiles.tile) if tiles.tile else options["imgsz"]
        dropout = options.get("modality_dropout", 0.0) if len(built.modalities) > 1 else 0.0
        drift = options.get("realign", ModelCard.realign), options.get("follow") or ModelCard.follow
        card = ModelCard(built.names, built.modalities, imgsz, self.border, options["gt"], tiles, dropout, *drift)
        if self.rig is None:
            return card
        rig = parse_rig(self.rig, "the checkpoint's rig")
        return RiggedCard(**vars(card), rig=rig, data=Path(options["data"]), rig_from_yaml=not options["align"])

    def build(self) -> Detector:
        with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
            detector = build_detector(self.architecture)
        try:
            detector.load_state_dict(self.weights)
        except RuntimeError as error:
            raise UserError(f"The checkpoint's weights do not fit its architecture: {error}") from error
        return detector


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with replacing(path) as file:
        torch.save(stamp(FORMAT_VERSION) | vars(checkpoint) | {"architecture": asdict(checkpoint.architecture)}, file)


def load_checkpoint(path: str | Path) -> Checkpoint:
    if not Path(path).is_file():
        raise UserError(f"There is no checkpoint at {path}. No trained weights ship with remotedet: train first.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # a damaged file can fail in any way
        raise UserError(
            f"{path} is not a remotedet checkpoint: it is damaged, or holds pickled objects, which are never loaded."
        ) from error
    if isinstance(content, dict) and content.get("format") == BACKBONE_FORMAT:
        raise UserError(f"{path} holds a backbone alone. Give it to train as pretrained=, with its YAML as model=.")
    if not isinstance(content, dict) or content.get("format") != "remotedet":
        raise UserError(f"{path} is not a remotedet checkpoint.")
    require_readable(path, content, FORMAT_VERSION)
    try:
        content["architecture"] = Architecture(**content["architecture"])
        content.setdefault("rig", None)  # older files have none
        return Checkpoint(**{entry.name: content[entry.name] for entry in fields(Checkpoint)})
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is an incomplete checkpoint: {error}") from error
