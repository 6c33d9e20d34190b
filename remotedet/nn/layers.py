"""The modules that a row of a model YAML can name, each with the shape of its output."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn
from ultralytics.nn.modules import C3, SPPF, Concat, Conv

from remotedet.nn.fimamba import BlockOptions, FIStage
from remotedet.nn.residual import Residual
from remotedet.nn.root import Root
from remotedet.nn.timm_stages import TimmStages


class Shape(NamedTuple):
    channels: int
    stride: int


Built = tuple[nn.Module, Shape]


class Layer(NamedTuple):
    build: Callable[..., Built]  # takes the input's shape, the repeats, and the row's arguments
    scaled: bool = True  # its first argument is a channel count
    repeats: bool = False


def _conv(shape: Shape, repeats: int, width: int, kernel: int = 1, stride: int = 1, *args: int) -> Built:
    return Conv(shape.channels, width, kernel, stride, *args), Shape(width, shape.stride * stride)


def _c3(shape: Shape, repeats: int, width: int, shortcut: bool = True) -> Built:
    return C3(shape.channels, width, repeats, shortcut), Shape(width, shape.stride)


def _residual(shape: Shape, repeats: int, kernel: int = 3) -> Built:
    return nn.Sequential(*(Residual(shape.channels, kernel) for _ in range(repeats))), shape


def _fi_stage(shape: Shape, repeats: int, width: int, stride: int = 2, **options: Any) -> Built:
    stage = FIStage(shape.channels, width, repeats, BlockOptions.named(**options), stride)
    return stage, Shape(width, shape.stride * stride)


def _timm(shape: Shape, repeats: int, name: str, stride: int) -> Built:
    stages = TimmStages(name, shape.channels, shape.stride, stride)
    return stages, Shape(stages.channels, stride)


def _root_conv(shape: Shape, *args: int) -> Built:
    if shape.stride != 1:
        raise ValueError("RootConv takes the image")
    conv, shape = _conv(shape, *args)
    return nn.Sequential(Root(), conv), shape


def _sppf(shape: Shape, repeats: int, width: int, kernel: int = 5) -> Built:
    return SPPF(shape.channels, width, kernel), Shape(width, shape.stride)


def _upsample(shape: Shape, repeats: int, size: None, factor: int, mode: str = "nearest") -> Built:
    return nn.Upsample(scale_factor=factor, mode=mode), Shape(shape.channels, shape.stride // factor)


def _concat(shapes: list[Shape], repeats: int, dimension: int = 1) -> Built:
    if len({shape.stride for shape in shapes}) != 1 or dimension != 1:
        raise ValueError("Concat joins the channels of maps with one stride")
    return Concat(1), Shape(sum(shape.channels for shape in shapes), shapes[0].stride)


LAYERS = {
    "Conv": Layer(_conv),
    "C3": Layer(_c3, repeats=True),
    "Residual": Layer(_residual, scaled=False, repeats=True),
    "FIStage": Layer(_fi_stage, repeats=True),
    "Timm": Layer(_timm, scaled=False),
    "RootConv": Layer(_root_conv),
    "SPPF": Layer(_sppf),
    "nn.Upsample": Layer(_upsample, scaled=False),
    "Concat": Layer(_concat, scaled=False),
}
