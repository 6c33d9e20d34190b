"""Scores a model on a labelled split."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from remotedet.data.labels.collector import class_key
from remotedet.data.spec import DataSpec
from remotedet.data.splits import Sample, label_set, load_split
from remotedet.engine.inference import Detections, detect
from remotedet.engine.progress import progress_bar
from remotedet.engine.run_folder import create_run_folder
from remotedet.engine.runtime import Runtime
from remotedet.engine.tables import DotaFiles
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.metrics import Scorer, Scores
from remotedet.metrics.plots import save_score_plots
from remotedet.options import ValOptions


@dataclass(frozen=True)
class LabelledSplit:
    spec: DataSpec
    name: str
    gt: str
    samples: list[Sample]


def load_labelled_split(spec: DataSpec, name: str, modalities: tuple[str, ...], gt: str) -> LabelledSplit:
    samples = load_split(spec, name, modalities, gt)
    if not any(len(sample.labels.classes) for sample in samples):
        raise UserError(f"The '{name}' split of {spec.file} has no object of the classes {list(spec.names)}.")
    return LabelledSplit(spec, name, gt, samples)


def match_classes(model_names: Sequence[str], spec: DataSpec) -> dict[int, int]:
    """The data's class number for each class of the model that it shares, by name."""
    numbers = {class_key(name): index for index, name in enumerate(spec.names)}
    shared = {index: numbers[class_key(name)] for index, name in enumerate(model_names) if class_key(name) in numbers}
    if not shared:
        raise UserError(f"The model detects {list(model_names)}, but {spec.file} has {list(spec.names)}.")
    if unknown := [name for index, name in enumerate(spec.names) if index not in shared.values()]:
        LOGGER.warning(f"The model was not trained on {unknown}; their objects count as missed.")
    return shared


def validate_split(runtime: Runtime, spec: DataSpec, options: ValOptions) -> Scores | None:
    """The val verb."""
    split = load_labelled_split(spec, options.split, runtime.card.modalities, options.gt or runtime.card.gt)
    folder = create_run_folder("val", options)
    scores = validate(runtime, split, options, folder)
    LOGGER.info(f"{scores.table()}\nResults are in {folder}")
    return scores


def validate(runtime: Runtime, split: LabelledSplit, options: ValOptions, folder: Path | None = None) -> Scores:
    """With a `folder`, also writes the detections, metrics.json and the plots there."""
    spec = split.spec
    shared = match_classes(runtime.card.names, spec)
    renumbered = np.array([shared.get(index, -1) for index in range(len(runtime.card.names))])
    scorer, unreadable = Scorer(spec.names), []
    dota = DotaFiles(folder / "dota", spec.names) if folder else None
    outcomes = detect(runtime, [dict(sample.files) for sample in split.samples], options, spec.border, list(shared))
    for sample, found in zip(progress_bar(split.samples, "scoring"), outcomes, strict=True):
        truth = sample.labels.corners, sample.labels.classes, sample.labels.difficult
        if isinstance(found, Detections):
            found = replace(found, classes=renumbered[found.classes])
            scorer.add(found.boxes, found.confidences, found.classes, *truth)
            if dota:
                dota.add(sample.name, found)
        else:
            LOGGER.warning(f"{found} Its objects count as missed.")
            unreadable.append(sample.name)
            scorer.add(np.empty((0, 5)), np.empty(0), np.empty(0, np.int64), *truth)
    scores = scorer.result()
    if folder:
        method = {
            "data": str(spec.file),
            "split": split.name,
            "gt": label_set(spec, split.name, split.gt),
            "images": len(split.samples),
            "unreadable": unreadable,
            "imgsz": runtime.image_bound(options.imgsz),
            "conf": options.conf,
            "iou": options.iou,
            "max_det": options.max_det,
            "runtime": f"{runtime.name}, {runtime.hardware}",
        }
        (folder / "metrics.json").write_text(json.dumps(scores.as_dict() | method, indent=2) + "\n", encoding="utf-8")
        if options.plots:
            save_score_plots(scores, folder)
    return scores
