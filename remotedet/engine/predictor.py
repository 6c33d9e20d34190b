"""Predicts on the user's files or arrays, and writes the results as they come."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from ultralytics.engine.results import Results

from remotedet.data.images import UnreadableImageError
from remotedet.data.pairing import pair_sources
from remotedet.engine.inference import Detections, Pair, detect
from remotedet.engine.pictures import save_picture, side_by_side
from remotedet.engine.run_folder import create_run_folder
from remotedet.engine.runtime import Runtime
from remotedet.engine.tables import DotaFiles, PredictionTable, dota_image_name
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.options import PredictOptions


def predict(runtime: Runtime, options: PredictOptions, write: bool) -> Iterator[Results]:
    """Checks the sources at once, and detects as the results are asked for."""
    names = runtime.card.names
    if options.classes and max(options.classes) >= len(names):
        raise UserError(f"classes={max(options.classes)} is not one of the model's: {dict(enumerate(names))}.")
    pairs = _find_pairs(runtime.card.modalities, options)
    images = [_image_name(pair, index) for index, pair in enumerate(pairs)]
    if options.save_dota:
        stem, uses = Counter(dota_image_name(Path(image).stem) for image in images).most_common(1)[0]
        if uses > 1:
            raise UserError(f"{uses} images are named '{stem}', and DOTA text could not tell them apart.")
    return _results(detect(runtime, pairs, options, classes=options.classes), names, images, options, write)


def _find_pairs(modalities: Sequence[str], options: PredictOptions) -> list[Pair]:
    given = {"rgb": options.rgb, "tir": options.tir}
    if any(given[modality] is None for modality in modalities):
        raise UserError(f"This model needs {' and '.join(f'{modality}=' for modality in modalities)}.")
    for modality, source in given.items():
        if source is not None and modality not in modalities:
            LOGGER.warning(f"This model was trained on {modalities[0]} alone; {modality}= is not used.")
    pairs, orphans = pair_sources({modality: given[modality] for modality in modalities})
    for orphan in orphans:
        LOGGER.warning(f"{orphan} has no partner and is skipped.")
    if not pairs:
        raise UserError("No RGB file has a thermal partner. Files pair by name.")
    return pairs


def _image_name(pair: Pair, index: int) -> str:
    return next((str(source) for source in pair.values() if isinstance(source, Path)), f"image{index}")


def _results(
    outcomes: Iterator[Detections | UnreadableImageError],
    names: Sequence[str],
    images: list[str],
    options: PredictOptions,
    write: bool,
) -> Iterator[Results]:
    writer, detected = None, 0
    for index, (image, found) in enumerate(zip(images, outcomes, strict=True), 1):
        if not isinstance(found, Detections):
            if len(images) == 1:
                raise found
            LOGGER.warning(f"{found} It is skipped.")
            continue
        detected += 1
        result = _as_results(image, found, names)
        if write:
            writer = writer or _Writer(names, options)
            writer.add(image, found)
            result.save_dir = str(writer.folder)
        if options.verbose:
            counts = ", ".join(f"{count} {names[number]}" for number, count in Counter(found.classes).items())
            LOGGER.info(
                f"{index}/{len(images)} {image}: {counts or 'nothing'}, {sum(found.milliseconds.values()):.0f} ms"
            )
        yield result
    if not detected:
        raise UserError("None of the images can be read.")
    if writer and options.verbose:
        LOGGER.info(f"Results are in {writer.folder}")


def _as_results(image: str, found: Detections, names: Sequence[str]) -> Results:
    picture = next(iter(found.frame.originals.values()))
    if picture.ndim == 2:
        picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    rows = torch.from_numpy(np.column_stack([found.boxes, found.confidences, found.classes])).float()
    return Results(picture, image, dict(enumerate(names)), obb=rows, speed=found.milliseconds)


class _Writer:
    def __init__(self, names: Sequence[str], options: PredictOptions) -> None:
        self.names, self.pictures = names, options.save
        self.folder = create_run_folder("predict", options)
        self.table = PredictionTable(self.folder / "predictions.csv", names)
        self.dota = DotaFiles(self.folder / "dota", names) if options.save_dota else None

    def add(self, image: str, found: Detections) -> None:
        stem = Path(image).stem
        self.table.add(image, found)
        if self.dota:
            self.dota.add(stem, found)
        if self.pictures:
            path, copy = self.folder / f"{stem}.jpg", 1
            while path.exists():  # files from several folders can share a stem
                copy += 1
                path = self.folder / f"{stem}-{copy}.jpg"
            scored = zip(found.classes, found.confidences, strict=True)
            captions = [f"{self.names[index]} {confidence:.2f}" for index, confidence in scored]
            save_picture(path, side_by_side(found.frame.originals.values(), found.boxes, found.classes, captions))
