"""Lets a long job stop at a point of its own choice."""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from types import FrameType
from typing import Any, TypeVar

Item = TypeVar("Item")
_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Ctrl-C or SIGTERM only fills the list, and takes effect when the block ends. A second one does at once.

    A program's own handlers are left alone.
    """
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, usual in _USUAL.items() if is_main and signal.getsignal(number) == usual]

    def restore() -> None:
        for number in taken:
            signal.signal(number, _USUAL[number])

    def note(number: int, _frame: FrameType | None) -> None:
        caught.append(number)
        restore()

    for number in taken:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
        raise SystemExit(128 + caught[0])  # a container's first process outlives SIGTERM


def stoppable(items: Generator[Item, None, None]) -> Iterator[Item]:
    """A stop lets the generator finish its item and clean up. The caller's code, between items, stops as ever."""
    with closing(items):
        while True:
            with deferred_stop() as stop:
                taken = list(islice(items, 1))
                if stop:
                    items.close()
            if not taken:
                return
            yield taken.pop()
