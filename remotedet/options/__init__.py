"""The options of each verb: names, types, limits, defaults and help. Importing this does not import torch."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from remotedet.errors import UserError, did_you_mean
from remotedet.options.align import AlignOptions
from remotedet.options.check import CheckOptions
from remotedet.options.common import OutputOptions, RunOptions
from remotedet.options.detect import DetectOptions, PredictOptions, ValOptions
from remotedet.options.export import ExportOptions
from remotedet.options.pretrain import PretrainOptions
from remotedet.options.track import TrackOptions
from remotedet.options.train import TrainOptions

__all__ = [
    "VERB_OPTIONS",
    "AlignOptions",
    "CheckOptions",
    "DetectOptions",
    "ExportOptions",
    "OutputOptions",
    "PredictOptions",
    "PretrainOptions",
    "RunOptions",
    "TrackOptions",
    "TrainOptions",
    "ValOptions",
    "canonical_name",
    "parse_options",
    "parse_values",
]

VERB_OPTIONS: dict[str, type[Any]] = {
    "train": TrainOptions,
    "val": ValOptions,
    "predict": PredictOptions,
    "track": TrackOptions,
    "export": ExportOptions,
    "pretrain": PretrainOptions,
    "check": CheckOptions,
    "align": AlignOptions,
    "demo": RunOptions,
}
# Ultralytics options whose nearest name here would mislead.
HINTS = {
    "source": "Images and videos go in rgb= and tir=.",
    "half": "train, val and predict have amp= for half precision, and export has int8=.",
    "exist_ok": "An earlier run is never overwritten; resume= goes on with one.",
}
Options = TypeVar("Options")


def canonical_name(name: str, value: Any) -> str:
    """A number for `scale` is the zoom gain, as in Ultralytics."""
    return "zoom" if name == "scale" and str(value).lstrip("-.")[:1].isdigit() else name


def parse_values(kind: type[Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks options given as Python values or as command-line text. None stands for the default."""
    known = {entry.name: entry.metadata["parse"] for entry in fields(kind)}
    values = {}
    for name, value in given.items():
        if name not in known:
            raise UserError(f"Unknown option '{name}'. {HINTS.get(name) or did_you_mean(str(name), known)}")
        if value is None:
            continue
        target = canonical_name(name, value)
        try:
            values[target] = known[target](value)
        except ValueError as error:
            raise UserError(f"{name}={value} is not valid: expected {error}.") from None
    return values


def parse_options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    return kind(**parse_values(kind, given))
