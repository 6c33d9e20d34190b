"""Where a run's files go, and how they get there whole."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from remotedet.options import OutputOptions


def project_folder(verb: str, project: str | None) -> Path:
    return Path(project) if project else Path("runs", verb)


def create_run_folder(verb: str, options: OutputOptions) -> Path:
    """A new folder. Creating it is what claims the name, so two runs that start together get one each."""
    wanted = project_folder(verb, options.project) / (options.name or verb)
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        folder = wanted if attempt == 1 else Path(f"{wanted}{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes beside `path` and renames, so that a kill at any moment leaves the old file or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
