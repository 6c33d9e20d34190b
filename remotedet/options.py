"""The options of each verb: names, types, limits, defaults and help. Importing this does not import torch."""

import math
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from remotedet.errors import UserError, did_you_mean
from remotedet.modalities import CHANNELS

MAX_IMGSZ = 8192
Parser = Callable[[Any], Any]


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("text")
    return os.fspath(value)


def path(value: Any) -> str:
    return os.path.expanduser(text(value))  # noqa: PTH111 - a Path would tidy the user's spelling


def flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("True or False")
    return str(value).lower() in ("true", "1")


def path_or_flag(value: Any) -> str:
    return str(value).title() if str(value).lower() in ("true", "false") else path(value)


def number(kind: type, low: float, high: float = math.inf) -> Parser:
    limits = f"from {low}" + (f" to {high}" if high < math.inf else " up")

    def parse(value: Any) -> Any:
        try:
            parsed = operator.index(value) if kind is int and not isinstance(value, str) else kind(value)
            if low <= parsed <= high and math.isfinite(parsed) and not isinstance(value, bool):
                return parsed
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"{'a whole number' if kind is int else 'a number'} {limits}")

    return parse


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return parse


def items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]()").split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def image_size(value: Any) -> tuple[int, int]:
    sides = [number(int, 32, MAX_IMGSZ)(side) for side in items(value)]
    if len(sides) not in (1, 2):
        raise ValueError("one side, or height,width")
    return sides[0], sides[-1]


def modality_list(value: Any) -> tuple[str, ...]:
    named = {one_of(*CHANNELS)(item) for item in items(value)}
    if not named:
        raise ValueError("rgb, tir or both")
    return tuple(modality for modality in CHANNELS if modality in named)


def class_list(value: Any) -> tuple[int, ...]:
    return tuple(map(number(int, 0), items(value)))


def source(value: Any) -> Any:
    return path(value) if isinstance(value, str) else value


def option(default: Any, parse: Parser, about: str) -> Any:
    return field(default=default, metadata={"parse": parse, "about": about})


share, positive, count = number(float, 0, 1), number(float, 0), number(int, 1)
label_choice = one_of("tir", "rgb", "fusion")


@dataclass(frozen=True)
class RunOptions:
    project: str | None = option(None, path, "folder that holds the run (runs/<verb>)")
    name: str | None = option(None, text, "name of the run's folder; a number is added if it exists")
    device: str | None = option(None, str, "cpu, a GPU's number, or mps (the first GPU if there is one)")
    threads: int | None = option(None, number(int, 1, 1024), "CPU threads (all cores)")
    amp: bool = option(True, flag, "bf16 on hardware that has it natively")
    verbose: bool = option(True, flag, "progress bars and summaries")


@dataclass(frozen=True)
class DetectOptions(RunOptions):
    imgsz: tuple[int, int] | None = option(None, image_size, "long side, or height,width (the checkpoint's)")
    batch: int = option(1, count, "pairs at once")
    workers: int = option(8, number(int, 0), "most threads that read images")
    conf: float = option(0.25, share, "lowest confidence kept")
    iou: float = option(0.4, share, "polygon IoU above which NMS drops a box")
    max_det: int = option(2000, count, "most detections an image")
    agnostic_nms: bool = option(False, flag, "let boxes of different classes suppress each other")


@dataclass(frozen=True)
class PredictOptions(DetectOptions):
    rgb: Any = option(None, source, "RGB file, folder or glob; in Python also a BGR array or a list")
    tir: Any = option(None, source, "thermal file, folder or glob; in Python also an array or a list")
    classes: tuple[int, ...] | None = option(None, class_list, "class numbers to keep (all)")
    save: bool = option(True, flag, "write side-by-side pictures with the other files")
    save_dota: bool = option(False, flag, "write dota/Task1_<class>.txt")
    stream: bool = option(False, flag, "in Python, yield results one at a time")


@dataclass(frozen=True)
class DataOptions:
    data: str | None = option(None, path, "data YAML")
    path: str | None = option(None, path, "root folder of the data, in place of the YAML's")
    gt: str | None = option(None, label_choice, "labels to use: tir, rgb or fusion")
    plots: bool = option(True, flag, "draw curves and sample pictures")


@dataclass(frozen=True)
class ValOptions(DetectOptions, DataOptions):
    conf: float = option(0.001, share, "lowest confidence kept")
    split: str = option("val", text, "split to score")


@dataclass(frozen=True)
class TrainOptions(RunOptions, DataOptions):
    scale: str | None = option(None, text, "model size: n, s or m (the YAML's); a number means zoom=")
    modalities: tuple[str, ...] | None = option(None, modality_list, "rgb, tir or rgb,tir (all that the data has)")
    fusion: str | None = option(None, one_of("cfm", "biscan", "add"), "cfm, biscan or add (cfm)")
    pretrained: str | None = option(None, path_or_flag, "remotedet checkpoint whose matching weights start the run")
    resume: str | None = option(None, path_or_flag, "last.pt to go on from, or True for model= or the newest run")
    epochs: int = option(100, count, "passes over the training set")
    patience: int = option(100, number(int, 0), "stop after this many epochs with no better score; 0 never stops")
    imgsz: tuple[int, int] = option((640, 640), image_size, "long side, or height,width")
    batch: int = option(8, count, "pairs at once")
    nbs: int | None = option(None, count, "pairs whose gradients make one step (batch)")
    workers: int = option(8, number(int, 0), "most threads that read images")
    cache: str = option("auto", one_of("auto", "ram", "True", "False"), "keep frames in RAM; auto does up to 2 GB")
    seed: int = option(0, number(int, 0, 2**32 - 1), "seed of the weights, the order and the augmentation")
    val: bool = option(True, flag, "score every epoch; False scores only the last")
    optimizer: str = option("SGD", one_of("SGD", "AdamW"), "SGD or AdamW")
    lr0: float = option(0.01, positive, "learning rate after warm-up")
    lrf: float = option(0.2, positive, "last learning rate, as a share of lr0")
    cos_lr: bool = option(False, flag, "cosine decay in place of linear")
    momentum: float = option(0.937, number(float, 0, 0.9999), "SGD's momentum or AdamW's first beta")
    weight_decay: float = option(0.0005, positive, "on weight matrices and kernels only")
    warmup_epochs: float = option(3.0, positive, "epochs over which the learning rate rises")
    box: float = option(0.05, positive, "gain of the box loss")
    obj: float = option(1.0, positive, "gain of the objectness loss")
    cls: float = option(0.5, positive, "gain of the class loss")
    angle: float = option(0.5, positive, "gain of the angle loss")
    csl_sigma: float = option(2.0, number(float, 0.1), "width of the angle label's Gaussian, in degrees")
    csl_radius: float = option(90.0, number(float, 1), "degrees at which that Gaussian is cut off")
    label_smoothing: float = option(0.0, share, "softening of the class targets")
    mosaic: float = option(1.0, share, "chance that a sample is made of four frames")
    close_mosaic: int = option(2, number(int, 0), "last epochs without mosaic")
    degrees: float = option(10.0, number(float, 0, 180), "largest rotation")
    zoom: float = option(0.25, number(float, 0, 0.95), "zoom gain: sizes from 1 - zoom to 1 + zoom")
    translate: float = option(0.1, share, "largest shift, as a share of the frame")
    fliplr: float = option(0.5, share, "chance of a left-right flip")
    flipud: float = option(0.5, share, "chance of an up-down flip")
    hsv_h: float = option(0.015, share, "RGB hue jitter")
    hsv_s: float = option(0.7, share, "RGB saturation jitter")
    hsv_v: float = option(0.4, share, "RGB brightness jitter")
    tir_contrast: float = option(0.3, share, "thermal gain and gamma jitter")


@dataclass(frozen=True)
class ExportOptions:
    format: str = option("onnx", one_of("onnx", "openvino"), "onnx or openvino")
    imgsz: tuple[int, int] | None = option(None, image_size, "input side, or height,width (the training samples')")
    device: str = option("cpu", one_of("cpu"), "tracing always runs on the CPU; the file runs anywhere")
    dynamic: bool = option(False, flag, "leave batch, height and width free")
    int8: bool = option(False, flag, "with openvino: quantise, calibrated on the train split of data=")
    data: str | None = option(None, path, "data YAML for int8 (the checkpoint's)")
    path: str | None = option(None, path, "root folder of that data, in place of the YAML's")
    verbose: bool = option(True, flag, "progress bars and summaries")

    def __post_init__(self) -> None:
        if self.int8 and self.format != "openvino":
            raise UserError("int8=True needs format=openvino.")
        if (self.data or self.path) and not self.int8:
            raise UserError("export uses data= and path= only to calibrate: add format=openvino int8=True.")


VERB_OPTIONS: dict[str, type[Any]] = {
    "train": TrainOptions,
    "val": ValOptions,
    "predict": PredictOptions,
    "export": ExportOptions,
    "demo": RunOptions,
}
# Ultralytics options whose nearest name here would mislead.
HINTS = {
    "source": "Images go in rgb= and tir=.",
    "half": "There is no fp16. train, val and predict have amp= for bf16, and export has int8=.",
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
