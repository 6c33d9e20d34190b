"""Training runs that the accuracy benchmarks share. A finished run is not repeated, and a broken one is resumed."""

import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from remotedet import RemoteDet

NEUTRAL = {"threads", "device", "cache", "val", "verbose"}  # options that do not change what a run learns


def trained_run(model: str, project: Path, options: dict[str, Any]) -> Path:
    """The run's folder. Its `finished.json` has the options and the seconds from start to end, loading included."""
    choices = (options.get(name) for name in ("modalities", "fusion", "gt"))
    folder = project / "-".join([Path(model).stem, *filter(None, choices), f"seed{options['seed']}"])
    record, last = folder / "finished.json", folder / "weights" / "last.pt"
    given = {name: str(value) for name, value in options.items() if name not in NEUTRAL}
    if record.exists():
        if json.loads(record.read_text())["options"] != given:
            raise SystemExit(f"{folder} was trained with other options. Give another --project.")
        return folder
    resumed, started = last.exists(), time.perf_counter()
    RemoteDet(model).train(project=project, name=folder.name, resume=last if resumed else None, plots=False, **options)
    record.write_text(json.dumps({"options": given, "seconds": None if resumed else time.perf_counter() - started}))
    return folder


def spread(values: Sequence[float]) -> str:
    """The mean, with the standard deviation if there are several values."""
    return f"{statistics.mean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else "")
