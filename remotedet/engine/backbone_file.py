"""The file that `pretrain` writes: the weights of one RGB stream, and in last.pt what resuming needs."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from remotedet.engine.run_folder import replacing
from remotedet.engine.stamp import require_readable, stamp
from remotedet.errors import UserError

BACKBONE_FORMAT = "remotedet-backbone"
FORMAT_VERSION = 1


def save_backbone(path: Path, weights: dict[str, Tensor], **others: Any) -> None:
    with replacing(path) as file:
        torch.save(stamp(FORMAT_VERSION) | {"format": BACKBONE_FORMAT, "weights": weights, **others}, file)


def backbone_weights(path: Path, content: dict[str, Any]) -> dict[str, Tensor]:
    require_readable(path, content, FORMAT_VERSION)
    return {name: tensor for name, tensor in content["weights"].items() if name.startswith("backbone.")}


def read_unfinished(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        resumable = content["format"] == BACKBONE_FORMAT and "training" in content
    except Exception:  # a damaged file can fail in any way
        resumable = False
    if not resumable:
        raise UserError(f"resume={path} is not the weights/last.pt of a pretrain run.")
    require_readable(path, content, FORMAT_VERSION)
    return content
