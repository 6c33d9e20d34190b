"""The Python way in. The command line calls the same methods."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import remotedet.engine.thread_limit  # noqa: F401 - before Ultralytics

# isort: split
from ultralytics.engine.results import Results

from remotedet.data.spec import DataSpec, load_data_spec
from remotedet.data.video.source import is_video_source
from remotedet.engine import predictor
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.hardware import Hardware, select_hardware
from remotedet.engine.progress import verbosity
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.engine.team import teamwork
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.errors import UserError
from remotedet.export.exported import Exported, read_export
from remotedet.log import LOGGER
from remotedet.metrics import Scores
from remotedet.nn.model_file import ModelFile, read_model_file
from remotedet.options import (
    ExportOptions,
    PredictOptions,
    RunOptions,
    TrackOptions,
    TrainOptions,
    ValOptions,
    parse_options,
)
from remotedet.placement import placement

if TYPE_CHECKING:
    from remotedet.engine.check.checker import Report


class RemoteDet:
    """A model YAML to train, a checkpoint for every verb, or an export to validate and predict with.

    Options are those of `remotedet VERB --help`. A mistake in them or in the data raises `UserError`.
    Under torchrun, all ranks train together; the other verbs run on each rank, and only rank 0's files are kept.
    """

    path: Path
    _model: ModelFile | Checkpoint | Exported
    _runtime: tuple[Hardware, Runtime] | None

    def __init__(self, model: str | Path = "cfm.yaml") -> None:
        self._open(Path(model).expanduser())

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self._card().names))

    @property
    def modalities(self) -> tuple[str, ...]:
        return self._card().modalities

    def train(self, **options: Any) -> Path:
        """Returns the run's folder. This object then holds the run's best weights."""
        from remotedet.engine import training_job  # its imports would slow the start of a prediction

        with teamwork() as team:
            parsed = parse_options(TrainOptions, options)
            if isinstance(self._model, Exported):
                raise UserError(
                    f"{self.path} is an export, which cannot be trained. Use the checkpoint that it came from."
                )
            folder = training_job.train(self._model, self.path, options, team)
            best = folder / "weights" / "best.pt"
            self._model, self.path, self._runtime = team.from_first(partial(load_checkpoint, best)), best, None
        with verbosity(parsed.verbose):
            LOGGER.info(f"Finished. The weights to use are {self.path}")
        return folder

    def pretrain(self, **options: Any) -> Path:
        """Trains the backbone as a classifier. Returns the run's folder, whose best.pt is for `pretrained=`."""
        from remotedet.engine.pretrainer import pretrain

        with teamwork() as team:
            if not isinstance(self._model, ModelFile):
                raise UserError(f"pretrain needs a model YAML, such as fimamba.yaml, and {self.path} is not one.")
            return pretrain(self._model, options, team)

    def val(self, **options: Any) -> Scores | None:
        """A split with no labels has no scores: its detections are written for a scoring server."""
        from remotedet.engine import validator

        parsed = parse_options(ValOptions, options)
        with verbosity(parsed.verbose):
            runtime, data = self._runtime_on(parsed), self._data(parsed)
            if not placement().rank:
                return validator.validate_split(runtime, data, parsed)
            with tempfile.TemporaryDirectory() as scratch:
                return validator.validate_split(runtime, data, replace(parsed, project=scratch, name=None, plots=False))

    def predict(self, rgb: Any = None, tir: Any = None, **options: Any) -> list[Results] | Iterator[Results]:
        """One `Results` a pair: a list, or with `stream=True` an iterator that holds one batch at a time.

        Files are written only if `save`, `save_dota`, `save_txt`, `project` or `name` asks for them.
        """
        return self._detect(PredictOptions, {"rgb": rgb, "tir": tir, **options})

    def track(self, rgb: Any = None, tir: Any = None, **options: Any) -> list[Results] | Iterator[Results]:
        """As `predict` on videos or streams, with each object's id in `obb.id`."""
        return self._detect(TrackOptions, {"rgb": rgb, "tir": tir, **options})

    @staticmethod
    def check(**options: Any) -> "Report":
        """Looks a data set over. Needs no model."""
        from remotedet.engine.check.checker import check

        return check(**options)

    @staticmethod
    def align(rgb: Any = None, tir: Any = None, **options: Any) -> Path:
        """Estimates how the cameras relate, and returns the file to give as `align=`. Needs no model."""
        from remotedet.engine.aligner import align

        return align(rgb=rgb, tir=tir, **options)

    def export(self, **options: Any) -> Path:
        """Writes the export beside the checkpoint, and returns its path."""
        from remotedet.engine.exporter import export

        parsed = parse_options(ExportOptions, options)
        if not isinstance(self._model, Checkpoint):
            raise UserError(f"export needs a checkpoint, such as a run's best.pt, and {self.path} is not one.")
        with verbosity(parsed.verbose):
            data = self._data(parsed) if parsed.int8 else None
            if not placement().rank:
                return export(self._model, self.path, parsed, data)
            with tempfile.TemporaryDirectory() as scratch:
                return self.path.with_name(export(self._model, Path(scratch, self.path.name), parsed, data).name)

    def _detect(self, kind: type[PredictOptions], given: dict[str, Any]) -> list[Results] | Iterator[Results]:
        options = parse_options(kind, given)
        asked = options.project or options.name or options.save_dota or options.save_txt
        write = bool(asked or (options.save and "save" in given)) and not placement().rank
        with verbosity(options.verbose):
            runtime = self._runtime_on(options)
        if options.classes and max(options.classes) >= len(self.names):
            raise UserError(f"classes={max(options.classes)} is not one of the model's: {self.names}.")
        sources = runtime.card.usable({"rgb": options.rgb, "tir": options.tir})
        if kind is TrackOptions or any(map(is_video_source, sources.values())):
            from remotedet.engine.video.predictor import predict_video

            results = predict_video(runtime, sources, options, write)
        else:
            results = predictor.predict(runtime, sources, options, write)
        return results if options.stream else list(results)

    def _open(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in (".yaml", ".yml"):
            self._model = read_model_file(path)
        else:
            is_export = suffix in (".onnx", ".xml") or path.is_dir() or path.name.endswith("_openvino_model")
            self._model = read_export(path) if is_export else load_checkpoint(path)
        self.path = path
        self._runtime = None

    def _trained(self) -> Checkpoint | Exported:
        if isinstance(self._model, ModelFile):
            raise UserError(f"{self.path} has no trained weights. Train it first, and use the run's best.pt.")
        return self._model

    def _card(self) -> ModelCard:
        return self._trained().card

    def _data(self, options: ValOptions | ExportOptions) -> DataSpec:
        if options.data:
            return load_data_spec(options.data, options.path)
        if not isinstance(self._model, Checkpoint):
            raise UserError("An export does not record its data set: give data=.")
        return load_data_spec(self._model.options["data"], options.path or self._model.options["path"])

    def _runtime_on(self, options: RunOptions) -> Runtime:
        model = self._trained()
        if isinstance(model, Exported) and options.scan != "auto":
            raise UserError(f"An export holds its own scan. For scan={options.scan}, use the checkpoint.")
        hardware = select_hardware(options, scans=isinstance(model, Checkpoint))
        if isinstance(model, Exported) and options.device and hardware.device.type != "cpu":
            raise UserError(
                f"remotedet runs an export on the CPU only. For device={options.device}, use the checkpoint."
            )
        if self._runtime is None or self._runtime[0] != hardware:
            runtime = (
                model.runtime(hardware.threads)
                if isinstance(model, Exported)
                else TorchRuntime(model.build(), model.card, hardware)
            )
            self._runtime = hardware, runtime
        if isinstance(model, Checkpoint):
            LOGGER.info(f"Running on {hardware}.")
        return self._runtime[1]
