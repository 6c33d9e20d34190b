"""Scores a model on a labelled split."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from remotedet.data.images import UnreadableImageError
from remotedet.data.labels.collector import class_key
from remotedet.data.spec import DataSpec
from remotedet.data.split_files import has_labels
from remotedet.data.splits import Sample, label_set, load_split, load_unlabelled
from remotedet.data.tiling import choose_tiling, stored_tiling
from remotedet.engine.inference import Detections, Pair, detect
from remotedet.engine.progress import progress_bar
from remotedet.engine.run_folder import create_run_folder
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.engine.tables import DotaFiles
from remotedet.engine.trained_rig import with_settled_rig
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
    spec = spec.with_align(spec.rig)  # read once, since its file may move while a run goes on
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
    """The val verb. A split with no labels has no scores."""
    spec = with_settled_rig(spec, options.align, runtime.card)
    if rig := spec.rig:
        LOGGER.info(f"Registering the cameras by {rig.name}.")
    options = _with_absent_sensor(runtime.card, spec, _with_recipe_tiles(runtime, spec, options))
    modalities = _modalities_read(runtime.card, spec, options)
    if tiling := runtime.tiling(options):
        LOGGER.info(f"Detecting with {tiling}, and merging each scene's tiles.")
    if not has_labels(spec, options.split):
        _write_submission(runtime, spec, modalities, options)
        return None
    split = load_labelled_split(spec, options.split, modalities, options.gt or runtime.card.gt)
    folder = create_run_folder("val", options)
    scores = validate(runtime, split, options, folder)
    LOGGER.info(f"{scores.table()}\nResults are in {folder}")
    return scores


def _with_absent_sensor(card: ModelCard, spec: DataSpec, options: ValOptions) -> ValOptions:
    """A model that can do without a sensor takes a split that lacks one."""
    present = spec.modalities(options.split)
    absent = [modality for modality in card.modalities if modality not in present]
    if not (absent and card.modality_dropout):
        return options
    if options.drop in present:
        raise UserError(f"drop={options.drop} leaves nothing: the '{options.split}' split has no {absent[0]} images.")
    LOGGER.info(f"The '{options.split}' split has no {absent[0]} images, so the model sees {present[0]} alone.")
    return replace(options, drop=absent[0])


def _modalities_read(card: ModelCard, spec: DataSpec, options: ValOptions) -> tuple[str, ...]:
    """A dropped sensor's files, where there are any, still settle the border and the coordinates."""
    if options.drop and len(card.modalities) == 1:
        raise UserError(f"drop= needs a model of two modalities, and this one takes {card.modalities[0]} alone.")
    if options.drop and not card.modality_dropout:
        LOGGER.warning("This model was trained with no modality_dropout=, so predict will refuse one sensor alone.")
    present = spec.modalities(options.split)
    return tuple(modality for modality in card.modalities if modality != options.drop or modality in present)


def _with_recipe_tiles(runtime: Runtime, spec: DataSpec, options: ValOptions) -> ValOptions:
    """Scenes that the data YAML tiles are not shrunk just because the model was trained on ready-cut tiles."""
    suggested = stored_tiling(spec.recipe)
    if runtime.card.tiles.tile is not None or not suggested.tile:
        return options
    tiling = choose_tiling(options, choose_tiling(suggested))
    return replace(options, tile=tiling.side, overlap=tiling.overlap, tile_scales=tiling.scales) if tiling else options


def _write_submission(runtime: Runtime, spec: DataSpec, modalities: tuple[str, ...], options: ValOptions) -> None:
    pairs = load_unlabelled(spec, options.split, modalities)
    outcomes = _detect_as_data(runtime, spec, [dict(pair) for pair in pairs.values()], options)
    folder = create_run_folder("val", options)
    dota = DotaFiles(folder / "dota", spec.names)
    for name, found in zip(progress_bar(list(pairs), "detecting"), outcomes, strict=True):
        if isinstance(found, Detections):
            dota.add(name, found)
        else:
            LOGGER.warning(f"{found} The submission has nothing for it.")
    dota.zip(folder / "dota.zip")
    LOGGER.info(
        f"The '{options.split}' split has no labels. For the DOTA server's Task 1, upload {folder / 'dota.zip'}"
    )


def _detect_as_data(
    runtime: Runtime, spec: DataSpec, pairs: list[Pair], options: ValOptions
) -> Iterator[Detections | UnreadableImageError]:
    """With the data's class numbers in place of the model's."""
    shared = match_classes(runtime.card.names, spec)
    renumbered = np.array([shared.get(index, -1) for index in range(len(runtime.card.names))])
    return (
        replace(found, classes=renumbered[found.classes]) if isinstance(found, Detections) else found
        for found in detect(runtime, pairs, options, spec.border, list(shared), options.drop, spec.rig)
    )


def validate(runtime: Runtime, split: LabelledSplit, options: ValOptions, folder: Path | None = None) -> Scores:
    """With a `folder`, also writes the detections, metrics.json and the plots there."""
    spec, tiling = split.spec, runtime.tiling(options)
    scorer, unreadable = Scorer(spec.names), []
    dota = DotaFiles(folder / "dota", spec.names) if folder else None
    outcomes = _detect_as_data(runtime, spec, [dict(sample.files) for sample in split.samples], options)
    for sample, found in zip(progress_bar(split.samples, "scoring"), outcomes, strict=True):
        truth = sample.labels.corners, sample.labels.classes, sample.labels.difficult
        if isinstance(found, Detections):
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
            "drop": options.drop,
            "realign": runtime.card.realigns(options.realign),
            "align": spec.rig and spec.rig.name,
            "images": len(split.samples),
            "unreadable": unreadable,
            "imgsz": (tiling.side,) * 2 if tiling else runtime.image_bound(options.imgsz),
            "tile": tiling and tiling.side,
            "overlap": tiling and tiling.overlap,
            "tile_scales": tiling and tiling.scales,
            "conf": options.conf,
            "iou": options.iou,
            "max_det": options.max_det,
            "runtime": f"{runtime.name}, {runtime.hardware}",
        }
        (folder / "metrics.json").write_text(json.dumps(scores.as_dict() | method, indent=2) + "\n", encoding="utf-8")
        if options.plots:
            save_score_plots(scores, folder)
    return scores
