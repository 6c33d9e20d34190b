"""What a model that was trained through a rig does about it afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from remotedet.data.registration.homography import size_of
from remotedet.data.registration.rig import RESIZE, Rig
from remotedet.data.spec import DataSpec
from remotedet.engine.runtime import ModelCard
from remotedet.errors import UserError


@dataclass(frozen=True, kw_only=True)
class RiggedCard(ModelCard):
    rig: Rig
    data: Path  # the YAML that it was trained on
    rig_from_yaml: bool  # and not from align=


def with_settled_rig(spec: DataSpec, align: str | None, card: ModelCard | None) -> DataSpec:
    """`align=` comes first. On a model's own data, its copy of the rig stands in for the option or for a lost file."""
    if align or not isinstance(card, RiggedCard) or card.data.resolve() != spec.file.resolve():
        return spec.with_align(align)
    is_lost = isinstance(spec.align, str) and spec.align != RESIZE and not Path(spec.align).exists()
    return replace(spec, align=card.rig) if is_lost or not card.rig_from_yaml else spec


def refuse_forgotten_rig(card: ModelCard, pictures: Mapping[str, np.ndarray]) -> None:
    """Where a rig's frames are of one size, nothing else would show that `align=` was left out."""
    if isinstance(card, RiggedCard) and card.rig.sizes == tuple(map(size_of, pictures.values())):
        raise UserError(
            "This model was trained through a rig, on frames of this size. Give align=rig.yaml (its run's folder has "
            "a copy), or align=resize if these frames are registered already."
        )
