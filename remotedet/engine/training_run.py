"""Sets a training run up, new or resumed: settles the options, reads the data and builds the model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from remotedet.data.spec import DataSpec, load_data_spec
from remotedet.data.training_set import TrainingSet
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.hardware import Hardware, select_hardware
from remotedet.engine.run_folder import create_run_folder, project_folder
from remotedet.engine.trainer import Trainer
from remotedet.engine.validator import LabelledSplit, load_labelled_split
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.nn.anchors import fit_anchors
from remotedet.nn.builder import build_detector
from remotedet.nn.detector import Detector
from remotedet.nn.model_file import ModelFile
from remotedet.options import TrainOptions, parse_options, parse_values

# What may differ when a run is resumed: where it runs and where its data now lies.
RESUMABLE_CHANGES = {"resume", "data", "path", "device", "threads", "workers", "cache", "amp", "verbose", "plots"}


def new_run(model: ModelFile | Checkpoint, given: dict[str, Any], model_name: str) -> Trainer:
    if isinstance(model, ModelFile):
        options = parse_options(TrainOptions, model.recipe, given)
    else:
        built = model.architecture
        options = parse_options(TrainOptions, {"modalities": built.modalities, "fusion": built.fusion}, given)
        if options.scale not in (None, built.scale):
            raise UserError(f"scale={options.scale} does not fit {model_name}, which has scale {built.scale}.")
    if options.data is None:
        raise UserError("train needs data=, a data YAML such as dronevehicle.yaml.")
    hardware = select_hardware(options)
    spec = load_data_spec(options.data, options.path)
    modalities, fusion = options.modalities or spec.modalities("train"), options.fusion or "cfm"
    if isinstance(model, ModelFile):
        architecture = model.architecture(options.scale, modalities, fusion, spec.names)
    else:
        architecture = replace(model.architecture, modalities=modalities, fusion=fusion, names=spec.names)
    options = replace(
        _with_data(options, spec),
        scale=architecture.scale,
        modalities=modalities,
        fusion=fusion,
        gt=options.gt or ("tir" if "tir" in modalities else "rgb"),
    )
    torch.manual_seed(options.seed)
    detector = build_detector(architecture)
    start = load_checkpoint(options.pretrained) if options.pretrained else model
    if isinstance(start, Checkpoint):
        _load_matching_weights(detector, start)
    training_set, val_split = _read_data(spec, detector, options)
    fit_anchors(detector.head, torch.from_numpy(training_set.box_sides()))

    folder = create_run_folder("train", options)
    (folder / "weights").mkdir()
    arguments = yaml.safe_dump({"model": model_name, **asdict(options)}, sort_keys=False, allow_unicode=True)
    (folder / "args.yaml").write_text(arguments, encoding="utf-8")
    _announce(detector, training_set, hardware, folder)
    return Trainer(detector, training_set, val_split, options, hardware, folder)


def resumed_run(last: Path, given: dict[str, Any]) -> Trainer:
    checkpoint = load_checkpoint(last)
    state = checkpoint.training
    if state is None:
        raise UserError(f"{last} holds no training state. Resume from the run's last.pt.")
    stored, changes = parse_values(TrainOptions, checkpoint.options), parse_values(TrainOptions, given)
    for name, value in changes.items():
        if name not in RESUMABLE_CHANGES | {"project", "name"} and value != stored.get(name):
            raise UserError(
                f"{name}={given.get(name, value)} differs from the run being resumed ({stored.get(name)}). "
                f"To train further with other options, start a new run with model={last}."
            )
    if "data" in changes and Path(changes["data"]).name != Path(stored["data"]).name:
        stored.pop("path", None)
    options = replace(TrainOptions(**stored | changes), resume=None)
    hardware = select_hardware(options)
    spec = load_data_spec(str(options.data), options.path)
    options = _with_data(options, spec)
    detector = checkpoint.build()
    training_set, val_split = _read_data(spec, detector, options)
    if spec.names != checkpoint.architecture.names or len(training_set) != state["samples"]:
        raise UserError(
            f"The data has changed: {last} was training on {state['samples']} images of "
            f"{list(checkpoint.architecture.names)}, and {spec.file} has {len(training_set)} of {list(spec.names)}."
        )
    if last.absolute().parent.name == "weights":
        folder = last.absolute().parent.parent
    else:  # a checkpoint copied out of its run
        folder = create_run_folder("train", options)
        (folder / "weights").mkdir()
    trainer = Trainer(detector, training_set, val_split, options, hardware, folder)
    trainer.restore(checkpoint, state)
    _announce(detector, training_set, hardware, folder)
    LOGGER.info(f"Resuming after {len(trainer.progress.history)} of {options.epochs} epochs.")
    return trainer


def newest_last_checkpoint(options: TrainOptions) -> Path:
    project = project_folder("train", options.project)
    runs = [project / options.name] if options.name else project.glob("*")
    found = [run / "weights" / "last.pt" for run in runs if (run / "weights" / "last.pt").is_file()]
    if not found:
        raise UserError(f"There is no run to resume in {project / (options.name or '')}. Give resume=PATH/last.pt.")
    return max(found, key=lambda path: path.stat().st_mtime)


def _with_data(options: TrainOptions, spec: DataSpec) -> TrainOptions:
    """Absolute paths, so that val and resume find the data from any folder."""
    return replace(options, data=str(spec.file.absolute()), path=options.path and str(Path(options.path).absolute()))


def _read_data(spec: DataSpec, detector: Detector, options: TrainOptions) -> tuple[TrainingSet, LabelledSplit | None]:
    modalities, gt = detector.architecture.modalities, str(options.gt)
    train = load_labelled_split(spec, "train", modalities, gt)
    val = load_labelled_split(spec, "val", modalities, gt) if "val" in spec.splits else None
    if val is None:
        LOGGER.info(f"{spec.file} has no val split, so best.pt will be the last epoch.")
    return TrainingSet(train.samples, modalities, spec.border, detector.stride, options), val


def _load_matching_weights(detector: Detector, checkpoint: Checkpoint) -> None:
    own = detector.state_dict()
    matching = {
        name: value for name, value in checkpoint.weights.items() if name in own and own[name].shape == value.shape
    }
    if not any(value.ndim > 2 for value in matching.values()):
        raise UserError(f"No layer of the pretrained model (scale {checkpoint.architecture.scale}) fits this one.")
    detector.load_state_dict(matching, strict=False)
    LOGGER.info(f"Loaded {len(matching)} of {len(own)} tensors from the pretrained model.")


def _announce(detector: Detector, training_set: TrainingSet, hardware: Hardware, folder: Path) -> None:
    architecture = detector.architecture
    millions = sum(parameter.numel() for parameter in detector.parameters()) / 1e6
    inputs = " + ".join(architecture.modalities) + (
        f", fusion {architecture.fusion}" * (len(architecture.modalities) > 1)
    )
    width, height = training_set.canvas
    LOGGER.info(
        f"Training scale {architecture.scale} ({inputs}; {millions:.2f} M parameters) at {width}x{height} "
        f"on {hardware}. Results go to {folder}"
    )
