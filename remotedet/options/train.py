"""The options of train."""

from dataclasses import dataclass

from remotedet.options.align import RigOptions
from remotedet.options.common import DataOptions, RunOptions
from remotedet.options.parsers import (
    count,
    flag,
    image_size,
    modality_list,
    number,
    one_of,
    option,
    path_or_flag,
    positive,
    share,
    text,
)
from remotedet.options.tiling import TileOptions


@dataclass(frozen=True)
class TrainOptions(RigOptions, TileOptions, RunOptions, DataOptions):
    scale: str | None = option(None, text, "model size: n, s or m (the YAML's); a number means zoom=")
    modalities: tuple[str, ...] | None = option(None, modality_list, "rgb, tir or rgb,tir (all that the data has)")
    fusion: str | None = option(None, one_of("cfm", "biscan", "add"), "cfm, biscan or add (cfm)")
    pretrained: str | None = option(None, path_or_flag, "checkpoint, pretrained backbone or YOLOv5 file to start from")
    resume: str | None = option(None, path_or_flag, "last.pt to go on from, or True for model= or the newest run")
    epochs: int = option(100, count, "passes over the training set")
    patience: int = option(100, number(int, 0), "stop after this many epochs with no better score; 0 never stops")
    imgsz: tuple[int, int] = option((640, 640), image_size, "long side, or height,width")
    batch: int = option(8, count, "pairs at once")
    nbs: int | None = option(None, count, "pairs whose gradients make one step (batch)")
    workers: int = option(8, number(int, 0), "most threads or processes that read images")
    cache: str = option(
        "auto", one_of("auto", "ram", "True", "False"), "keep frames in RAM; auto uses up to half of what is free"
    )
    seed: int = option(0, number(int, 0, 2**32 - 1), "seed of the weights, the order and the augmentation")
    val: bool = option(True, flag, "score every epoch; False scores only the last")
    optimizer: str = option("SGD", one_of("SGD", "AdamW", "Muon"), "SGD, AdamW or Muon")
    lr0: float = option(0.01, positive, "learning rate after warm-up")
    lrf: float = option(0.2, positive, "last learning rate, as a share of lr0")
    cos_lr: bool = option(False, flag, "cosine decay in place of linear")
    momentum: float = option(0.937, number(float, 0, 0.9999), "momentum, or AdamW's first beta")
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
    balance: float = option(0.0, share, "how far mosaics favour rare classes; 1 is in inverse proportion")
    degrees: float = option(10.0, number(float, 0, 180), "largest rotation")
    zoom: float = option(0.25, number(float, 0, 0.95), "zoom gain: sizes from 1 - zoom to 1 + zoom")
    translate: float = option(0.1, share, "largest shift, as a share of the frame")
    fliplr: float = option(0.5, share, "chance of a left-right flip")
    flipud: float = option(0.5, share, "chance of an up-down flip")
    hsv_h: float = option(0.015, share, "RGB hue jitter")
    hsv_s: float = option(0.7, share, "RGB saturation jitter")
    hsv_v: float = option(0.4, share, "RGB brightness jitter")
    tir_contrast: float = option(0.3, share, "thermal gain and gamma jitter")
    tir_invert: float = option(0.0, share, "chance that hot and cold are swapped, on a mid-grey ground")
    tir_shift: float = option(0.0, number(float, 0, 0.1), "most that thermal shifts from RGB, as a share of the width")
    modality_dropout: float = option(0.0, share, "share of samples that are learnt again with one sensor lost")
    realign: bool = option(False, flag, "measure and undo each pair's drift of a few pixels")
    follow: str | None = option(None, one_of("rgb", "tir"), "camera that boxes follow in a drift (the labels')")
