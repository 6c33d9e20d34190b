"""What all label formats share: class names, checked numbers, and the tally of what was left out."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from remotedet.data.faults import OnFault, refuse
from remotedet.errors import UserError, did_you_mean
from remotedet.geometry import order_corners

MAX_BOXES = 100_000  # of one label file
MAX_BYTES = 64_000_000


@dataclass(frozen=True)
class Labels:
    corners: np.ndarray  # (N, 4, 2) float64, in the image file's pixels, not clipped
    classes: np.ndarray  # (N,) int64
    difficult: np.ndarray  # (N,) bool

    def __len__(self) -> int:
        return len(self.classes)


class BadObject(Exception):
    """One object is wrong. Its reader adds the file and the line."""


class Collector:
    """Readers add one file's objects, then take them as `Labels`. The tallies run over all files."""

    def __init__(
        self, names: Sequence[str], aliases: Mapping[str, str], ignore: Sequence[str], on_fault: OnFault = refuse
    ) -> None:
        self.names = names
        self.on_fault = on_fault
        self.ignored: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.made_for_another_size: list[Path] = []
        self._ids = {class_key(name): number for number, name in enumerate(names)}
        self._aliases = {class_key(alias): self._ids[class_key(name)] for alias, name in aliases.items()}
        self._ignore = {class_key(name): name for name in ignore}
        self._objects: list[tuple[Sequence[float], int, bool]] = []

    def knows(self, name: str) -> bool:
        key = class_key(name)
        return key in self._ids or key in self._aliases or key in self._ignore

    def class_named(self, name: str) -> int | None:
        """None for an ignored class."""
        key = class_key(name)
        if key in self._ids:
            return self._ids[key]
        if key in self._aliases or key in self._ignore:
            return self._redirected(key)
        raise BadObject(
            f"unknown class {name[:80]!r}. {did_you_mean(name[:80], self.names)} "
            "Add it to 'names', 'aliases' or 'ignore' in the data YAML."
        )

    def class_numbered(self, number: float) -> int | None:
        """None for an ignored class."""
        if number.is_integer() and 0 <= number < len(self.names):
            return int(number)
        key = f"{number:g}"
        if key in self._aliases or key in self._ignore:
            return self._redirected(key)
        raise BadObject(f"class id {key} is not one of 0 to {len(self.names) - 1}, the ids of the data YAML's names.")

    def _redirected(self, key: str) -> int | None:
        if key in self._ignore:
            self.ignored[self._ignore[key]] += 1
        return self._aliases.get(key)

    def add(self, corners: Sequence[float], class_id: int | None, difficult: bool = False) -> None:
        """`corners` is x1, y1, ..., x4, y4."""
        if class_id is None:
            return
        x1, y1, x2, y2, x3, y3, x4, y4 = corners
        # Both pairings of the corners into diagonals are tried, since they may come in any order.
        if (x3 - x1) * (y4 - y2) == (x4 - x2) * (y3 - y1) and (x2 - x1) * (y4 - y3) == (x4 - x3) * (y2 - y1):
            self.skipped["with no area"] += 1
        else:
            self._objects.append((corners, class_id, difficult))

    def take(self, scale: tuple[int, int] = (1, 1)) -> Labels:
        corners, classes, difficult = zip(*self._objects, strict=True) if self._objects else ((), (), ())
        self._objects = []
        points = np.array(corners, np.float64).reshape(-1, 4, 2) * scale
        return Labels(order_corners(points), np.array(classes, np.int64), np.array(difficult, bool))


def class_key(name: str) -> str:
    """Equal for spellings that differ only in letter case or in how accents and spaces are encoded."""
    return unicodedata.normalize("NFKC", name).casefold()


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise BadObject(f"{text.strip()[:40]!r} is not a number.") from None
    if not math.isfinite(value):
        raise BadObject(f"'{text.strip()}' is not a finite number.")
    return value


def upright_corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]


def add_rows(path: Path, add_row: Callable[[str, Collector], None], collector: Collector) -> None:
    refuse_large_file(path)
    rows = text_lines(path, at_most=MAX_BOXES + 1)
    refuse_many_boxes(path, len(rows))
    for line, text in rows:
        try:
            add_row(text, collector)
        except BadObject as cause:
            collector.on_fault(f"{path}, line {line}: {cause}")


def refuse_large_file(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: past the limit of {MAX_BYTES:,} bytes for a label file. Cut the image into parts.")


def refuse_many_boxes(path: Path, count: int) -> None:
    if count > MAX_BOXES:
        raise UserError(f"{path}: past the limit of {MAX_BOXES:,} boxes in a label file. Cut the image into parts.")


def text_lines(path: Path, at_most: int | None = None) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            return list(islice(((index, line.strip()) for index, line in enumerate(lines, 1) if line.strip()), at_most))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
