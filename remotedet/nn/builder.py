"""Builds a Detector from `[from, repeats, module, args]` rows. Modules are looked up by name; nothing is evaluated."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from ultralytics.nn.modules import C3, SPPF, Concat, Conv

from remotedet.errors import UserError, did_you_mean
from remotedet.modalities import CHANNELS
from remotedet.nn.detector import Architecture, Detector, PerModality
from remotedet.nn.fused_conv import adopt_conv_blocks
from remotedet.nn.fusion import CFM, DIRECTIONS
from remotedet.nn.head import CSLHead

MAX_REPEATS = 100
MAX_CHANNELS = 8192


class Shape(NamedTuple):
    channels: int
    stride: int


class Row(NamedTuple):
    source: int | list[int]  # absolute; -1 is the image
    repeats: int
    module: str
    args: list[Any]


def _conv(
    shape: Shape, repeats: int, width: int, kernel: int = 1, stride: int = 1, *args: int
) -> tuple[nn.Module, Shape]:
    return Conv(shape.channels, width, kernel, stride, *args), Shape(width, shape.stride * stride)


def _c3(shape: Shape, repeats: int, width: int, shortcut: bool = True) -> tuple[nn.Module, Shape]:
    return C3(shape.channels, width, repeats, shortcut), Shape(width, shape.stride)


def _sppf(shape: Shape, repeats: int, width: int, kernel: int = 5) -> tuple[nn.Module, Shape]:
    return SPPF(shape.channels, width, kernel), Shape(width, shape.stride)


def _upsample(shape: Shape, repeats: int, size: None, factor: int, mode: str = "nearest") -> tuple[nn.Module, Shape]:
    return nn.Upsample(scale_factor=factor, mode=mode), Shape(shape.channels, shape.stride // factor)


def _concat(shapes: list[Shape], repeats: int, dimension: int = 1) -> tuple[nn.Module, Shape]:
    if len({shape.stride for shape in shapes}) != 1 or dimension != 1:
        raise ValueError("Concat joins the channels of maps with one stride")
    return Concat(1), Shape(sum(shape.channels for shape in shapes), shapes[0].stride)


LAYERS: dict[str, Callable[..., tuple[nn.Module, Shape]]] = {
    "Conv": _conv,
    "C3": _c3,
    "SPPF": _sppf,
    "nn.Upsample": _upsample,
    "Concat": _concat,
}
WIDTH_SCALED = {"Conv", "C3", "SPPF"}  # their first argument is a channel count
REPEATED = {"C3"}


def build_detector(architecture: Architecture) -> Detector:
    rows = [*architecture.backbone, *architecture.head]
    shapes: dict[int, Shape] = {}
    layers: list[Any] = []
    sources = []
    for index, fields in enumerate(rows):
        with _blaming_row(index, fields):
            row = _read_row(index, fields, architecture.multipliers)
            if index < len(architecture.backbone):
                layer, shapes[index] = _backbone_layer(row, shapes, architecture)
            elif index < len(rows) - 1:
                inputs = [shapes[i] for i in row.source] if isinstance(row.source, list) else shapes[row.source]
                layer, shapes[index] = _layer(row, inputs)
            else:
                layer = _head(row, shapes, len(architecture.names))
        layers.append(layer)
        sources.append(row.source)
    split, stride = len(architecture.backbone), max(shape.stride for shape in shapes.values())
    detector = Detector(architecture, layers[:split], layers[split:-1], layers[-1], sources, stride)
    adopt_conv_blocks(detector)
    return detector


@torch.no_grad()
def check_runs(detector: Detector) -> None:
    """Rows can build and still not fit together, as when a kernel's padding leaves a map one pixel short."""
    channels = sum(CHANNELS[modality] for modality in detector.architecture.modalities)
    side = 2 * detector.stride
    try:
        maps = detector.eval()(torch.zeros(1, channels, side, side))
    except (RuntimeError, ValueError) as error:
        raise UserError(f"The rows of the model do not fit together: {error}") from error
    if [features.shape[1] * level.stride for features, level in zip(maps, detector.head.each_level(), strict=True)] != [
        side
    ] * len(maps):
        raise UserError("The rows of the model do not keep their strides. Check each kernel's padding.")


@contextmanager
def _blaming_row(index: int, fields: Any) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise UserError(f"Row {index} of the model, {fields}, cannot be built: {error}") from error


def _read_row(index: int, fields: list[Any], multipliers: list[float]) -> Row:
    depth, width, max_channels = multipliers
    source, repeats, module, args = fields

    def absolute(named: int) -> int:
        row = named if named >= 0 else index + named
        if not (0 <= row < index or (index, row) == (0, -1)):
            raise ValueError(f"{named} is not an earlier row")
        return row

    if repeats != 1 and module not in REPEATED:
        raise ValueError(f"{module} cannot be repeated")
    repeats = max(round(repeats * depth), 1)
    if module in WIDTH_SCALED:
        args = [math.ceil(min(args[0], max_channels) * width / 8) * 8, *args[1:]]
    if repeats > MAX_REPEATS or any(isinstance(value, int) and value > MAX_CHANNELS for value in args):
        raise ValueError(f"the limits are {MAX_REPEATS} repeats and {MAX_CHANNELS} channels")
    return Row([absolute(i) for i in source] if isinstance(source, list) else absolute(source), repeats, module, args)


def _layer(row: Row, inputs: Shape | list[Shape]) -> tuple[nn.Module, Shape]:
    if row.module not in LAYERS:
        raise ValueError(f"no module '{row.module}' can stand here. {did_you_mean(str(row.module), LAYERS)}")
    return LAYERS[row.module](inputs, row.repeats, *row.args)


def _backbone_layer(row: Row, shapes: dict[int, Shape], architecture: Architecture) -> tuple[nn.Module, Shape]:
    if isinstance(row.source, list):
        raise ValueError("a backbone row takes one input")
    modalities = architecture.modalities
    if row.module == "CFM":
        shape = shapes[row.source]
        if len(modalities) == 1 or architecture.fusion == "add":
            return nn.Identity(), shape
        return CFM(shape.channels, modalities, DIRECTIONS[architecture.fusion], *row.args), shape
    copies = PerModality()
    for modality in modalities:
        copies[modality], shape = _layer(row, Shape(CHANNELS[modality], 1) if row.source < 0 else shapes[row.source])
    return copies, shape


def _head(row: Row, shapes: dict[int, Shape], classes: int) -> CSLHead:
    if row.module != "CSLHead" or not isinstance(row.source, list):
        raise ValueError("the last row must be a CSLHead on a list of rows")
    channels, strides = zip(*(shapes[index] for index in row.source), strict=True)
    return CSLHead(channels, strides, classes, *row.args)
