"""Progress bars, and the switch that silences them."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ultralytics.utils import TQDM

from remotedet.log import LOGGER


def progress_bar(items: Iterable[Any], description: str, total: int | None = None) -> Any:
    interval = 0.1 if sys.stdout.isatty() else 30  # a log file keeps every redraw
    quiet = not LOGGER.isEnabledFor(logging.INFO)
    return TQDM(items, description, total, leave=False, file=sys.stdout, mininterval=interval, disable=quiet)


@contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    """Warnings still show when it is off."""
    before = LOGGER.level
    if not verbose:
        LOGGER.setLevel(logging.WARNING)
    try:
        yield
    finally:
        LOGGER.setLevel(before)
