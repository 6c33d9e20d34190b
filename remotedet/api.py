"""The Python way in. The command line calls the same methods."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch  # noqa: F401 - before Ultralytics, which would otherwise limit it to one thread
from ultralytics.engine.results import Results

from remotedet.data.spec import load_data_spec
from remotedet.engine import predictor
from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.hardware import select_hardware
from remotedet.engine.inference import Inference
from remotedet.engine.progress import verbosity
from remotedet.engine.run_folder import create_run_folder
from remotedet.errors import UserError
from remotedet.log import LOGGER
from remotedet.metrics import Scores
from remotedet.nn.model_file import ModelFile, read_model_file
from remotedet.options import PredictOptions, RunOptions, TrainOptions, ValOptions, parse_options


class RemoteDet:
    """A model YAML to train, or a checkpoint to validate, predict with or train further.

    Options are those of `remotedet VERB --help`. A mistake in them or in the data raises `UserError`.
    """

    def __init__(self, model: str | Path = "cfm.yaml") -> None:
        self._open(Path(model).expanduser())

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self._checkpoint().architecture.names))

    @property
    def modalities(self) -> tuple[str, ...]:
        return self._checkpoint().architecture.modalities

    def train(self, **options: Any) -> Path:
        """Returns the run's folder. This object then holds the run's best weights."""
        from remotedet.engine import training_run  # its imports would slow the start of a prediction

        parsed = parse_options(TrainOptions, options)
        with verbosity(parsed.verbose):
            if parsed.resume in (None, "False"):
                trainer = training_run.new_run(self._model, options, str(self.path))
            elif parsed.resume != "True":
                trainer = training_run.resumed_run(Path(str(parsed.resume)), options)
            elif isinstance(self._model, Checkpoint):
                trainer = training_run.resumed_run(self.path, options)
            else:
                trainer = training_run.resumed_run(training_run.newest_last_checkpoint(parsed), options)
            trainer.run()
            self._open(trainer.folder / "weights" / "best.pt")
            LOGGER.info(f"Finished. The weights to use are {self.path}")
        return trainer.folder

    def val(self, **options: Any) -> Scores:
        from remotedet.engine import validator

        parsed, trained = parse_options(ValOptions, options), self._checkpoint().options
        with verbosity(parsed.verbose):
            inference = self._inference_on(parsed)
            root = parsed.path or (None if parsed.data else trained["path"])
            spec = load_data_spec(parsed.data or trained["data"], root)
            split = validator.load_labelled_split(spec, parsed.split, self.modalities, parsed.gt or trained["gt"])
            folder = create_run_folder("val", parsed)
            scores = validator.validate(inference, split, parsed, folder)
            LOGGER.info(f"{scores.table()}\nResults are in {folder}")
        return scores

    def predict(self, rgb: Any = None, tir: Any = None, **options: Any) -> list[Results] | Iterator[Results]:
        """One `Results` a pair: a list, or with `stream=True` an iterator that holds one batch at a time.

        Files are written only if `save`, `save_dota`, `project` or `name` asks for them.
        """
        parsed = parse_options(PredictOptions, {"rgb": rgb, "tir": tir, **options})
        write = bool(parsed.project or parsed.name or parsed.save_dota or (parsed.save and "save" in options))
        results = predictor.predict(self._inference_on(parsed), parsed, write)
        return results if parsed.stream else list(results)

    def _open(self, path: Path) -> None:
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        self._model: ModelFile | Checkpoint = read_model_file(path) if is_yaml else load_checkpoint(path)
        self.path = path
        self._inference: Inference | None = None

    def _checkpoint(self) -> Checkpoint:
        if not isinstance(self._model, Checkpoint):
            raise UserError(f"{self.path} has no trained weights. Train it first, and use the run's best.pt.")
        return self._model

    def _inference_on(self, options: RunOptions) -> Inference:
        checkpoint, hardware = self._checkpoint(), select_hardware(options)
        if self._inference is None or self._inference.hardware != hardware:
            self._inference = Inference(checkpoint.build(), hardware, checkpoint.options["imgsz"], checkpoint.border)
        return self._inference
