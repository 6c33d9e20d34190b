"""Training runs that the accuracy benchmarks share. A finished run is not repeated, and a broken one is resumed."""

import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from remotedet import RemoteDet
from remotedet.nn.model_file import read_model_file

NEUTRAL = {"threads", "device", "cache", "val", "verbose"}  # options that do not change what a run learns


def trained_run(model: str, project: Path, options: dict[str, Any]) -> Path:
    """The run's folder. Its `finished.json` has the seconds from start to end, and the options they depend on."""
    choices = (options.get(name) for name in ("modalities", "fusion", "gt"))
    folder = project / "-".join([Path(model).stem, *filter(None, choices), f"seed{options['seed']}"])
    record, last = folder / "finished.json", folder / "weights" / "last.pt"
    given = {name: str(value) for name, value in options.items() if name not in NEUTRAL}
    content = read_model_file(model).content
    if record.exists():
        earlier = json.loads(record.read_text())
        if (earlier["options"], earlier["model"]) != (given, content):
            raise SystemExit(f"{folder} was trained with other options or rows. Give another --project.")
        return folder
    resumed, started = last.exists(), time.perf_counter()
    RemoteDet(model).train(project=project, name=folder.name, resume=last if resumed else None, plots=False, **options)
    timing = {name: options.get(name) for name in NEUTRAL} | {"seconds": time.perf_counter() - started}
    record.write_text(json.dumps({"options": given, "model": content, "timing": None if resumed else timing}))
    return folder


def spread(values: Sequence[float]) -> str:
    """The mean, with the standard deviation if there are several values."""
    return f"{statistics.mean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else "")
