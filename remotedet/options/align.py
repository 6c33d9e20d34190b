"""How the two cameras relate: the option that other verbs share, and the options of align."""

from dataclasses import dataclass
from typing import Any

from remotedet.options.common import OutputOptions
from remotedet.options.parsers import number, option, path, source
from remotedet.options.video import DelayOptions


@dataclass(frozen=True)
class RigOptions:
    align: str | None = option(None, path, "rig.yaml from `remotedet align`, or resize for one field of view")


@dataclass(frozen=True)
class AlignOptions(DelayOptions, OutputOptions):
    rgb: Any = option(None, source, "RGB file, folder, glob, video or stream")
    tir: Any = option(None, source, "thermal file, folder, glob, video or stream")
    pairs: int = option(8, number(int, 1, 32), "most pairs to use, taken evenly from all")
    points: str | None = option(None, path, "file of matching points to fit instead: rgb_x rgb_y tir_x tir_y a row")
