"""Builds a Detector from `[from, repeats, module, args]` rows. Modules are looked up by name; nothing is evaluated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from remotedet.errors import UserError, did_you_mean
from remotedet.modalities import CHANNELS
from remotedet.nn.detector import Architecture, Detector, PerModality
from remotedet.nn.fused_conv import adopt_conv_blocks
from remotedet.nn.fusion import CFM, DIRECTIONS
from remotedet.nn.heads.anchor_head import CSLHead
from remotedet.nn.heads.base import Head
from remotedet.nn.heads.free_head import FreeHead
from remotedet.nn.heads.orcnn_head import OrientedRCNN
from remotedet.nn.layers import LAYERS, Built, Shape
from remotedet.nn.mirror import pair_filters

MAX_REPEATS = 100
MAX_CHANNELS = 8192
HEADS: dict[str, Any] = {"CSLHead": CSLHead, "FreeHead": FreeHead, "OrientedRCNN": OrientedRCNN}


class Row(NamedTuple):
    source: int | list[int]  # absolute; -1 is the image
    repeats: int
    module: str
    args: list[Any]
    named: dict[str, Any]  # a mapping at the end of the row's arguments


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
    if architecture.mirror:
        pair_filters(detector)
    return detector


@torch.no_grad()
def check_runs(detector: Detector) -> None:
    """Rows can build and still not fit together, as when a kernel's padding leaves a map one pixel short."""
    side = 2 * detector.stride
    streams = [torch.zeros(1, CHANNELS[modality], side, side) for modality in detector.architecture.modalities]
    try:
        levels = detector.eval().levels(streams)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"The rows of the model do not fit together: {error}") from error
    if any(level.shape[2] * stride != side for level, stride in zip(levels, detector.head.strides, strict=True)):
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

    def absolute(given: int) -> int:
        row = given if given >= 0 else index + given
        if not (0 <= row < index or (index, row) == (0, -1)):
            raise ValueError(f"{given} is not an earlier row")
        return row

    layer = LAYERS.get(module)
    *args, named = args if args and isinstance(args[-1], dict) else [*args, {}]
    if repeats != 1 and not (layer and layer.repeats):
        raise ValueError(f"{module} cannot be repeated")
    repeats = max(round(repeats * depth), 1)
    if layer and layer.scaled:
        args = [math.ceil(min(args[0], max_channels) * width / 8) * 8, *args[1:]]
    if repeats > MAX_REPEATS or any(
        isinstance(value, int) and value > MAX_CHANNELS for value in [*args, *named.values()]
    ):
        raise ValueError(f"the limits are {MAX_REPEATS} repeats and {MAX_CHANNELS} channels")
    source = [absolute(i) for i in source] if isinstance(source, list) else absolute(source)
    return Row(source, repeats, module, args, named)


def _layer(row: Row, inputs: Shape | list[Shape]) -> Built:
    if row.module not in LAYERS:
        raise ValueError(f"no module '{row.module}' can stand here. {did_you_mean(str(row.module), LAYERS)}")
    return LAYERS[row.module].build(inputs, row.repeats, *row.args, **row.named)


def _backbone_layer(row: Row, shapes: dict[int, Shape], architecture: Architecture) -> Built:
    if isinstance(row.source, list):
        raise ValueError("a backbone row takes one input")
    modalities = architecture.modalities
    if row.module == "CFM":
        shape = shapes[row.source]
        if len(modalities) == 1 or architecture.fusion == "add":
            return nn.Identity(), shape
        return CFM(shape.channels, modalities, DIRECTIONS[architecture.fusion], *row.args, **row.named), shape
    copies = PerModality()
    for modality in modalities:
        copies[modality], shape = _layer(row, Shape(CHANNELS[modality], 1) if row.source < 0 else shapes[row.source])
    return copies, shape


def _head(row: Row, shapes: dict[int, Shape], classes: int) -> Head:
    if row.module not in HEADS or not isinstance(row.source, list):
        raise ValueError(f"the last row must be one of {', '.join(HEADS)}, on a list of rows")
    channels, strides = zip(*(shapes[index] for index in row.source), strict=True)
    return HEADS[row.module](channels, strides, classes, *row.args, **row.named)
