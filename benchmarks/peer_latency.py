"""The time to predict a 640x512 frame or pair from files, for remotedet and for Ultralytics' models."""

import statistics
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
from ultralytics import YOLO
from ultralytics_peer import stacked

from remotedet import RemoteDet
from remotedet.data.frames import read_frame
from remotedet.data.spec import DataSpec
from remotedet.data.splits import load_split

WIDTH, HEIGHT = 640, 512
FRAMES = 20
MODES = ("defaults", "fp32", "ONNX Runtime")
Files = dict[str, Path]


def write_frames(spec: DataSpec, folder: Path) -> list[Files]:
    """Val frames at the one size: a JPEG a modality, and under "peer" the one file that Ultralytics takes."""
    folder.mkdir(parents=True, exist_ok=True)
    modalities, frames = spec.modalities("val"), []
    for index, sample in enumerate(load_split(spec, "val", modalities, modalities[-1])[:FRAMES]):
        pictures = [cv2.resize(picture, (WIDTH, HEIGHT)) for picture in read_frame(sample.files).originals.values()]
        files = {modality: folder / f"{index}_{modality}.jpg" for modality in modalities}
        for file, picture in zip(files.values(), pictures, strict=True):
            cv2.imwrite(str(file), picture)
        frames.append(files | {"peer": stacked(pictures, folder / str(index)) if len(files) > 1 else file})
    return frames


@cache
def _ours(weights: Path, mode: str, threads: int) -> Callable[[Files], object]:
    model = RemoteDet(weights)
    if mode == "ONNX Runtime":
        model = RemoteDet(model.export(imgsz=(HEIGHT, WIDTH), verbose=False))
    options = {"imgsz": (HEIGHT, WIDTH), "amp": mode == "defaults", "device": "cpu", "threads": threads}
    return lambda files: model.predict(files.get("rgb"), files.get("tir"), verbose=False, **options)


@cache
def _theirs(weights: Path, mode: str, threads: int) -> Callable[[Files], object]:
    """Its default on a CPU is fp32."""
    model = YOLO(weights)
    if mode == "ONNX Runtime":
        model = YOLO(model.export(format="onnx", imgsz=(HEIGHT, WIDTH), device="cpu"), task="obb")
    return lambda files: model.predict(files["peer"], imgsz=(HEIGHT, WIDTH), device="cpu", verbose=False)


def median_seconds(weights: Path, is_peer: bool, mode: str, threads: int, frames: list[Files]) -> float:
    predict, times = (_theirs if is_peer else _ours)(weights, mode, threads), []
    for files in [frames[0], *frames]:
        started = time.perf_counter()
        predict(files)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
