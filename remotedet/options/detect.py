"""The options of predict and val."""

from dataclasses import dataclass
from typing import Any

from remotedet.options.align import RigOptions
from remotedet.options.common import DataOptions, RunOptions
from remotedet.options.parsers import class_list, count, flag, image_size, number, one_of, option, share, source, text
from remotedet.options.tiling import TileOptions
from remotedet.options.video import VideoOptions


@dataclass(frozen=True)
class DetectOptions(RigOptions, TileOptions, RunOptions):
    imgsz: tuple[int, int] | None = option(
        None, image_size, "long side, or height,width, of a frame or tile (as trained)"
    )
    batch: int = option(1, count, "pairs or tiles at once")
    workers: int = option(8, number(int, 0), "most threads that read images")
    conf: float = option(0.25, share, "lowest confidence kept")
    iou: float = option(0.4, share, "polygon IoU above which NMS drops a box")
    max_det: int = option(2000, count, "most detections an image or tile")
    agnostic_nms: bool = option(False, flag, "let boxes of different classes suppress each other")
    realign: bool | None = option(None, flag, "measure and undo each pair's drift of a few pixels (as trained)")


@dataclass(frozen=True)
class PredictOptions(VideoOptions, DetectOptions):
    rgb: Any = option(None, source, "RGB file, folder, glob, video or stream; in Python also a BGR array or a list")
    tir: Any = option(None, source, "thermal file, folder, glob, video or stream; in Python also an array or a list")
    classes: tuple[int, ...] | None = option(None, class_list, "class numbers to keep (all)")
    save: bool = option(True, flag, "write side-by-side pictures with the other files")
    save_dota: bool = option(False, flag, "write dota/Task1_<class>.txt, and DOTA labels to train on")
    save_txt: bool = option(False, flag, "write YOLO-OBB labels to train on")
    stream: bool = option(False, flag, "in Python, yield results one at a time")


@dataclass(frozen=True)
class ValOptions(DetectOptions, DataOptions):
    conf: float = option(0.001, share, "lowest confidence kept")
    split: str = option("val", text, "split to score")
    drop: str | None = option(None, one_of("rgb", "tir"), "score as if this sensor were lost")
