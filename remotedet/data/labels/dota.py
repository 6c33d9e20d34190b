"""DOTA text: four corners in pixels, a class name, and a difficulty."""

import re
from pathlib import Path

from remotedet.data.labels.collector import BadObject, Collector, Labels, add_rows, number

_HEADER = re.compile(r"[A-Za-z][\w ]*:")  # imagesource:, gsd:, acquisition dates:


def read_dota(path: Path, size: tuple[int, int], collector: Collector) -> Labels:
    add_rows(path, _add_row, collector)
    return collector.take()


def _add_row(text: str, collector: Collector) -> None:
    if _HEADER.match(text):
        return
    fields = text.split()
    if len(fields) < 9:
        raise BadObject(
            "a DOTA row is 'x1 y1 x2 y2 x3 y3 x4 y4 class difficulty', with spaces between the values; "
            f"this one has {len(fields)} of them."
        )
    corners, words = [number(field) for field in fields[:8]], fields[8:]
    difficulty = int(words.pop()) if len(words) > 1 and words[-1].isdecimal() else 0
    collector.add(corners, collector.class_named(" ".join(words)), difficulty > 0)
