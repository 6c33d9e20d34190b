"""Keeps up with a live source, whatever the pace of the code that reads it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LiveFeed(Generic[Item]):
    """A thread takes the items as they come and holds the newest `keep`, so that neither lag nor memory builds up.

    That thread also calls `release`, since a source cannot be closed in the middle of a read.
    """

    def __init__(self, items: Iterable[Item], keep: int, release: Callable[[], None] = lambda: None) -> None:
        self._held: deque[Item] = deque(maxlen=keep)
        self._changed = threading.Condition()
        self._ended = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._fill, args=(items, release), daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                while not (self._held or self._ended):
                    self._changed.wait(0.5)  # on Windows, Ctrl-C does not break an endless wait
                if not self._held:
                    break
                item = self._held.popleft()
            yield item
        if self._error:
            raise self._error

    def close(self) -> None:
        self._end()
        self._thread.join(0.5)  # a silent source is left to its time-out

    def _fill(self, items: Iterable[Item], release: Callable[[], None]) -> None:
        try:
            for item in items:
                with self._changed:
                    if self._ended:
                        break
                    self._held.append(item)
                    self._changed.notify_all()
        except Exception as error:
            self._error = error
        finally:
            self._end()
            release()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
