"""Ultralytics' own OBB models on our data sets. Each function is meant for a process of its own."""

import shutil
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import ultralytics.data.utils
import ultralytics.utils.torch_utils
import yaml
from ultralytics import YOLO

from remotedet.data.frames import read_frame
from remotedet.data.spec import DataSpec
from remotedet.data.splits import Sample, load_split
from remotedet.metrics import Scorer


def set_up(threads: int) -> None:
    """Ultralytics would leave one core unused, and fetch a font."""
    ultralytics.utils.torch_utils.NUM_THREADS = threads
    ultralytics.data.utils.check_font = lambda font: None
    torch.set_num_threads(threads)


def stacked(pictures: list[np.ndarray], stem: Path) -> Path:
    """A pair as one uncompressed four-page TIFF, the form that Ultralytics reads fastest."""
    path = stem.with_name(f"{stem.name}.tiff")
    cv2.imwritemulti(str(path), cv2.split(np.dstack(pictures)), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    return path


def _samples(spec: DataSpec, split: str) -> list[Sample]:
    modalities = spec.modalities("train")
    return load_split(spec, split, modalities, modalities[-1])


def convert(spec: DataSpec, folder: Path) -> Path:
    """A copy of the set in Ultralytics' layout, which Ultralytics is free to write into."""
    for split in ("train", "val"):
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for index, sample in enumerate(_samples(spec, split)):
            frame, (file, *partner) = read_frame(sample.files, spec.border), sample.files.values()
            (height, width), edge = frame.pixels.shape[:2], frame.offset
            pictures = [each[edge : edge + height, edge : edge + width] for each in frame.originals.values()]
            if partner:
                stacked(pictures, images / f"{index:06}")
            elif edge:
                cv2.imwrite(str(images / f"{index:06}.png"), pictures[0])
            else:
                shutil.copyfile(file, images / f"{index:06}{file.suffix}")
            corners = ((sample.labels.corners - edge) / (width, height)).clip(0, 1).reshape(-1, 8)
            np.savetxt(labels / f"{index:06}.txt", np.column_stack([sample.labels.classes, corners]), "%.6g")
    content = {"path": str(folder.absolute()), "train": "images/train", "val": "images/val", "names": list(spec.names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(content | {"channels": 4 if partner else 3}))
    return folder / "data.yaml"


class _EnoughTimed(Exception):
    pass


def train(name: str, spec: DataSpec, folder: Path, options: dict[str, Any], timed_epochs: int | None) -> dict[str, Any]:
    """The seconds and the last checkpoint's AP50. With `timed_epochs` it stops early, and scales the time up."""
    shutil.rmtree(folder, ignore_errors=True)
    data, ends = convert(spec, folder / "data"), []

    def note_epoch(_: Any) -> None:
        ends.append(time.perf_counter())
        if len(ends) - 1 == timed_epochs:
            raise _EnoughTimed

    model, started = YOLO(f"{name}.yaml"), time.perf_counter()
    model.add_callback("on_train_start", note_epoch)
    model.add_callback("on_fit_epoch_end", note_epoch)
    fixed = {"nbs": options["batch"], "close_mosaic": 2, "cache": "ram", "pretrained": False, "plots": False}
    try:
        model.train(data=data, project=folder.absolute(), name="run", exist_ok=True, device="cpu", **fixed, **options)
    except _EnoughTimed:
        # The fastest epoch stands for them all.
        return {"seconds": ends[0] - started + options["epochs"] * np.diff(ends).min(), "ap50": None}
    seconds = ends[options["epochs"]] - started
    return {"seconds": seconds, "ap50": _score(YOLO(folder / "run/weights/last.pt"), spec, folder, options["imgsz"])}


def _score(model: YOLO, spec: DataSpec, folder: Path, imgsz: int) -> float:
    scorer, files = Scorer(spec.names), sorted((folder / "data/images/val").iterdir())
    for sample, file in zip(_samples(spec, "val"), files, strict=True):
        (result,) = model.predict(file, imgsz=imgsz, conf=0.001, device="cpu", verbose=False)
        edge, found, truth = (sample.size[0] - result.orig_shape[1]) // 2, result.obb.numpy(), sample.labels
        scorer.add(found.xyxyxyxy + edge, found.conf, found.cls, truth.corners, truth.classes, truth.difficult)
    return scorer.result().map50
