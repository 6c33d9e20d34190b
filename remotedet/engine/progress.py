"""Progress bars, and the switch that silences them."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ultralytics.utils import TQDM

from remotedet.log import LOGGER


def progress_bar(items: Iterable[Any], description: str, total: int | None = None) -> Any:
    return TQDM(items, description, total, leave=False, disable=not LOGGER.isEnabledFor(logging.INFO))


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
