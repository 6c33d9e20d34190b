"""The options of check."""

from dataclasses import dataclass

from remotedet.options.align import RigOptions
from remotedet.options.common import DataOptions, OutputOptions


@dataclass(frozen=True)
class CheckOptions(RigOptions, OutputOptions, DataOptions):
    pass
