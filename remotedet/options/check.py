"""The options of check."""

from dataclasses import dataclass

from remotedet.options.align import RigOptions
from remotedet.options.common import DataOptions, OutputOptions
from remotedet.options.parsers import flag, items, label_choice, number, option


@dataclass(frozen=True)
class CheckOptions(RigOptions, OutputOptions, DataOptions):
    gt: str | None = option(None, label_choice, "labels to check: tir, rgb or fusion (every set)")
    plots: bool = option(True, flag, "draw a contact sheet for each split")
    split: tuple[str, ...] = option((), lambda value: tuple(map(str, items(value))), "splits to check (all)")
    threads: int | None = option(None, number(int, 1, 1024), "CPU threads (all cores)")
