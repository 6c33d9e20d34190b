"""Sets a training run up, new or resumed: settles the options, reads the data and builds the model."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml

from remotedet.data.registration.rig import RESIZE, load_rig
from remotedet.data.spec import DataSpec, load_data_spec
from remotedet.data.splits import label_set
from remotedet.data.training_set import TrainingSet
from remotedet.engine.checkpoint import Checkpoint
from remotedet.engine.foreign_weights import load_inert
from remotedet.engine.hardware import Hardware, select_hardware
from remotedet.engine.pretrained import start_weights
from remotedet.engine.run_folder import create_run_folder, project_folder
from remotedet.engine.team import Team
from remotedet.engine.trained_rig import RiggedCard, with_settled_rig
from remotedet.engine.trainer import Trainer
from remotedet.engine.validator import LabelledSplit, load_labelled_split
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.nn.builder import build_detector, check_runs
from remotedet.nn.detector import Detector
from remotedet.nn.model_file import ModelFile
from remotedet.options import TrainOptions, parse_values
from remotedet.yaml_file import find_yaml, read_yaml, shipped_folder

MACHINE_OPTIONS = {"device", "threads", "workers", "scan", "verbose"}
# What may differ when a run is resumed: where it runs and where its data now lies.
RESUMABLE_CHANGES = MACHINE_OPTIONS | {"resume", "data", "path", "align", "cache", "amp", "plots"}
# What belongs to one run, and is not handed on to a run that starts from its checkpoint.
NOT_INHERITED = MACHINE_OPTIONS | {"project", "name", "pretrained", "resume"}


def new_run(model: ModelFile | Checkpoint, given: dict[str, Any], model_name: str, team: Team | None = None) -> Trainer:
    team = team or Team()
    chosen = parse_values(TrainOptions, given)
    recipe = model.recipe_at(chosen.get("scale")) if isinstance(model, ModelFile) else _inherited(model, chosen)
    options = TrainOptions(**recipe | chosen)
    if options.data is None:
        raise UserError("train needs data=, a data YAML such as dronevehicle.yaml.")
    spec = load_data_spec(options.data, options.path)
    if isinstance(model, ModelFile) or _names_other_data(chosen, model.options):
        options = replace(options, **spec.recipe | chosen)
    earlier = model.card if isinstance(model, Checkpoint) and model.rig else None
    spec = with_settled_rig(spec, chosen.get("align", None if earlier else options.align), earlier)
    hardware = select_hardware(options)
    modalities, fusion = options.modalities or spec.modalities("train"), options.fusion or "cfm"
    if isinstance(model, ModelFile):
        architecture = model.architecture(options.scale, modalities, fusion, spec.names)
    else:
        if options.scale != model.architecture.scale:
            raise UserError(f"scale={options.scale} does not fit {model_name}, of scale {model.architecture.scale}.")
        architecture = replace(model.architecture, modalities=modalities, fusion=fusion, names=spec.names)
    options = replace(
        _with_data(options, spec),
        scale=architecture.scale,
        modalities=modalities,
        fusion=fusion,
        gt=options.gt or ("tir" if "tir" in modalities else "rgb"),
    )
    on_thermal = label_set(spec, "train", str(options.gt)) in ("tir", "fusion")
    options = replace(options, follow=options.follow or ("tir" if on_thermal else "rgb"))
    architecture = replace(architecture, loses_sensors=bool(options.modality_dropout) and len(modalities) > 1)
    if options.pretrained not in (None, "True", "False"):  # paired filters and plain ones do not fit each other
        architecture = replace(architecture, mirror=team.from_first(partial(_has_mirror, str(options.pretrained))))
    torch.manual_seed(options.seed)
    detector = build_detector(architecture)
    check_runs(detector)
    stated = recipe | spec.recipe | chosen
    options = replace(options, **{name: value for name, value in detector.head.recipe.items() if name not in stated})
    if team.first:  # the others take its weights
        start_weights(detector, model if isinstance(model, Checkpoint) else None, options.pretrained)
    training_set, val_split = _read_data(spec, detector, options, team)
    detector.head.fit(torch.from_numpy(training_set.box_sides()))
    _require_agreement(detector, training_set, options, hardware, team)

    folder = team.from_first(partial(_new_folder, options, model_name, training_set))
    _announce(detector, training_set, hardware, folder, team)
    return Trainer(detector, training_set, val_split, options, hardware, folder, team)


def resumed_run(last: Path, checkpoint: Checkpoint, given: dict[str, Any], team: Team) -> Trainer:
    state = checkpoint.training
    if state is None:
        raise UserError(f"{last} holds no training state. Resume from the run's last.pt.")
    stored, changes = parse_values(TrainOptions, checkpoint.options), parse_values(TrainOptions, given)
    for name, value in changes.items():
        if name not in RESUMABLE_CHANGES | {"project", "name"} and value != stored.get(name):
            raise UserError(
                f"{name}={value} differs from the run being resumed ({stored.get(name)}). "
                f"To train further with other options, start a new run with model={last}."
            )
    if _names_other_data(changes, stored):
        stored["path"] = None
    if changes.get("device", stored.get("device")) != stored.get("device"):
        stored.pop("scan", None)  # the new device may not run it
    if team.size > 1 and "cpu" not in stored.get("device", "").lower():
        stored.pop("device", None)  # the ranks say how many GPUs there are now
    options = replace(TrainOptions(**stored | changes), resume=None)
    hardware = select_hardware(options)
    rig = card.rig if isinstance(card := checkpoint.card, RiggedCard) else None
    if "align" in changes and load_rig(options.align) != rig:
        raise UserError(
            f"align={options.align} is not the rig of the run being resumed, which {last} holds. Leave align= out, "
            f"or start a new run with model={last}."
        )
    spec = replace(load_data_spec(str(options.data), options.path), align=rig)
    options = _with_data(options, spec)
    detector = checkpoint.build()
    training_set, val_split = _read_data(spec, detector, options, team)
    if training_set.label_checksum != state["label_checksum"]:
        raise UserError(
            f"The data has changed: the training images or labels of {spec.file} are not those that {last} was "
            f"training on. To train on them, start a new run with model={last}."
        )
    _require_agreement(detector, training_set, options, hardware, team)
    folder = team.from_first(partial(_resumed_folder, options, last, training_set))
    trainer = Trainer(detector, training_set, val_split, options, hardware, folder, team)
    trainer.restore(checkpoint, state)
    _announce(detector, training_set, hardware, folder, team)
    done = f"{len(trainer.progress.history)} of {options.epochs} epochs"
    LOGGER.info(f"This run had finished, after {done}." if trainer.progress.finished else f"Resuming after {done}.")
    return trainer


def newest_last_checkpoint(options: TrainOptions) -> Path:
    project = project_folder("train", options.project)
    runs = [
        last.parent.parent for last in project.glob("*/weights/last.pt") if (last.parents[1] / "args.yaml").exists()
    ]
    # The folder's name will not do: a name that was taken got a number.
    named = [run for run in runs if options.name in (None, run.name, read_yaml(run / "args.yaml").get("name"))]
    found = [run / "weights" / "last.pt" for run in named]
    if not found:
        raise UserError(f"There is no run to resume in {project / (options.name or '')}. Give resume=PATH/last.pt.")
    return max(found, key=lambda path: path.stat().st_mtime)


def _has_mirror(weights: str) -> bool:
    try:
        return bool(load_inert(Path(weights))["architecture"]["mirror"])
    except Exception:  # older and foreign files have no such key, and start_weights names a damaged one
        return False


def _inherited(checkpoint: Checkpoint, chosen: dict[str, Any]) -> dict[str, Any]:
    stored = parse_values(TrainOptions, checkpoint.options)
    dropped = NOT_INHERITED | ({"gt"} if "modalities" in chosen else set())
    if {"gt", "modalities"} & chosen.keys():
        dropped |= {"follow"}
    if _names_other_data(chosen, stored):
        dropped |= {"follow", "path", "align", "modalities", "gt", "tile", "overlap", "tile_scales"}
    return {name: value for name, value in stored.items() if name not in dropped}


def _names_other_data(chosen: dict[str, Any], stored: dict[str, Any]) -> bool:
    return "data" in chosen and find_yaml(chosen["data"], "remotedet.data_yaml").absolute() != Path(stored["data"])


def _with_data(options: TrainOptions, spec: DataSpec) -> TrainOptions:
    """Absolute paths, so that val and resume find the data from any folder."""
    # A shipped YAML does not say where its data is: that depends on the working directory.
    shipped = spec.file.absolute().parent == shipped_folder("remotedet.data_yaml")
    if options.align and options.align.lower() != RESIZE:
        options = replace(options, align=str(Path(options.align).absolute()))
    return replace(options, data=str(spec.file.absolute()), path=str(spec.root) if shipped or options.path else None)


def _new_folder(options: TrainOptions, model_name: str, training_set: TrainingSet) -> Path:
    folder = create_run_folder("train", options)
    (folder / "weights").mkdir()
    arguments = yaml.safe_dump({"model": model_name, **asdict(options)}, sort_keys=False, allow_unicode=True)
    (folder / "args.yaml").write_text(arguments, encoding="utf-8")
    if training_set.rig and training_set.rig.homography:
        training_set.rig.save(folder / "rig.yaml")
    return folder


def _resumed_folder(options: TrainOptions, last: Path, training_set: TrainingSet) -> Path:
    run = last.absolute().parents[1] if last.absolute().match("weights/last.pt") else None
    # A checkpoint copied out of its run must not write over the files around it.
    return run if run and (run / "args.yaml").is_file() else _new_folder(options, str(last), training_set)


def _require_agreement(
    detector: Detector, training_set: TrainingSet, options: TrainOptions, hardware: Hardware, team: Team
) -> None:
    if options.batch < team.size:
        raise UserError(f"batch={options.batch} is the total over all ranks, and too few for {team.size}.")
    free = RESUMABLE_CHANGES | NOT_INHERITED
    facts = {
        "the model": detector.architecture,
        "the training data": (len(training_set), training_set.label_checksum, training_set.canvas),
        "the rig": training_set.rig and training_set.rig.content(),
        "the kind of device": hardware.device.type,
        "the use of fp16 (amp=False turns it off)": hardware.fp16,
    }
    team.require_same({f"{name}=": value for name, value in asdict(options).items() if name not in free} | facts)


def _read_data(
    spec: DataSpec, detector: Detector, options: TrainOptions, team: Team
) -> tuple[TrainingSet, LabelledSplit | None]:
    modalities, gt = detector.architecture.modalities, str(options.gt)
    train = load_labelled_split(spec, "train", modalities, gt)
    val = load_labelled_split(train.spec, "val", modalities, gt) if "val" in spec.splits and team.first else None
    if val is None:
        LOGGER.info(f"{spec.file} has no val split, so best.pt will be the last epoch.")
    return TrainingSet(train.samples, modalities, spec.border, detector.stride, options, train.spec.rig), val


def _announce(detector: Detector, training_set: TrainingSet, hardware: Hardware, folder: Path, team: Team) -> None:
    architecture = detector.architecture
    millions = sum(parameter.numel() for parameter in detector.parameters()) / 1e6
    inputs = " + ".join(architecture.modalities) + (
        f", fusion {architecture.fusion}" * (len(architecture.modalities) > 1)
    )
    width, height = training_set.canvas
    ranks = f"{team.size} ranks, the first on " * (team.size > 1)
    LOGGER.info(
        f"Training scale {architecture.scale} ({inputs}; {millions:.2f} M parameters) at {width}x{height} "
        f"on {ranks}{hardware}. Results go to {folder}"
    )
