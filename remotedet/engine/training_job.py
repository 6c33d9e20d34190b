"""The train verb: finds what to resume, and runs the training alone, as one of torchrun's ranks, or on new ranks."""

from functools import partial
from pathlib import Path
from typing import Any

from remotedet.engine.checkpoint import Checkpoint, load_checkpoint
from remotedet.engine.hardware import select_devices
from remotedet.engine.launcher import launch
from remotedet.engine.progress import verbosity
from remotedet.engine.team import Team
from remotedet.engine.training_run import new_run, newest_last_checkpoint, resumed_run
from remotedet.nn.model_file import ModelFile
from remotedet.options import TrainOptions, parse_options


def train(model: ModelFile | Checkpoint, path: Path, given: dict[str, Any], team: Team) -> Path:
    """Returns the run's folder, which is on rank 0's machine."""
    options = parse_options(TrainOptions, given)
    with verbosity(options.verbose):
        resumed = team.from_first(partial(_find_resumed, model, path, options))
        if team.size == 1:
            recipe = model.recipe if isinstance(model, ModelFile) else {}
            device = options.device or (resumed[1].options if resumed else recipe).get("device")
            if (ranks := len(select_devices(device))) > 1:
                return launch(partial(train, model, path, given | {"device": device}), ranks)
        trainer = resumed_run(*resumed, given, team) if resumed else new_run(model, given, str(path), team)
        del resumed  # the trainer has copied what it needs
        trainer.run()
    return trainer.folder


def _find_resumed(model: ModelFile | Checkpoint, path: Path, options: TrainOptions) -> tuple[Path, Checkpoint] | None:
    if options.resume in (None, "False"):
        return None
    if options.resume != "True":
        path = Path(str(options.resume))
    elif isinstance(model, ModelFile):
        path = newest_last_checkpoint(options)
    last = path / "weights" / "last.pt" if path.is_dir() else path
    return last, load_checkpoint(last)
