"""The logger behind every message that remotedet prints."""

import logging
import sys

from remotedet.placement import placement


class _ConsoleHandler(logging.Handler):
    """Looks the stream up for each message, so that redirected output is followed."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(f"{record.levelname.lower()}: {record.getMessage()}", file=sys.stderr, flush=True)
        else:
            print(record.getMessage(), flush=True)


LOGGER = logging.getLogger("remotedet")
LOGGER.setLevel(logging.WARNING if placement().rank else logging.INFO)
LOGGER.addHandler(_ConsoleHandler())
LOGGER.propagate = False
