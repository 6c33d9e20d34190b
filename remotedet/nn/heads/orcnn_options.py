"""The options of an OrientedRCNN row."""

from dataclasses import dataclass, fields
from typing import Any

from remotedet.nn.row_options import RowOptions
from remotedet.ops.selection import MAX_COUNT

LIMITS: dict[str, tuple[float, float]] = {
    "width": (1, 1024),
    "hidden": (1, 4096),
    "bins": (1, 14),
    "bin_samples": (1, 4),
    "proposals": (1, MAX_COUNT),
    "training_proposals": (1, MAX_COUNT),
    "region_samples": (4, 8192),
    "background_iou": (0.1, 0.9),
    "object_iou": (0.1, 0.9),
}
KINDS = {int: "a whole number", float: "a decimal number", bool: "true or false"}


@dataclass(frozen=True)
class RCNNOptions(RowOptions):
    """The defaults are the usual ones for DOTA."""

    width: int = 256  # of the pyramid
    norm: bool = False  # batch norm and SiLU in the pyramid
    hidden: int = 1024  # width of the box head's two layers
    bins: int = 7  # along each side of a region
    bin_samples: int = 2  # along each side of a bin
    proposals: int = 2000  # of each level before NMS, and of an image after it
    training_proposals: int = 2000
    fit_anchors: bool = False
    background_iou: float = 0.3  # below which an anchor is background
    object_iou: float = 0.7  # from which it learns a box
    focal: bool = False  # all anchors learn, under the focal loss, in place of a random sample
    region_samples: int = 512  # of an image, in a training step

    def __post_init__(self) -> None:
        for field in fields(self):
            value: Any = getattr(self, field.name)
            kind: Any = type(field.default)
            least, most = LIMITS.get(field.name, (False, True))
            if type(value) is not kind or not least <= value <= most:
                limits = f" from {least} to {most}" * (field.name in LIMITS)
                raise ValueError(f"{field.name} must be {KINDS[kind]}{limits}, not {value!r}")
        if self.background_iou > self.object_iou:
            raise ValueError("background_iou cannot be above object_iou")
