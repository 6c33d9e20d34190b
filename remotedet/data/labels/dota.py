"""DOTA text: four corners in pixels, a class name, and a difficulty."""

import re
from pathlib import Path

from remotedet.data.labels.collector import BadObject, Collector, Labels, number, text_lines
from remotedet.errors import UserError

_HEADER = re.compile(r"[A-Za-z][\w ]*:")  # imagesource:, gsd:, acquisition dates:


def read_dota(path: Path, size: tuple[int, int], collector: Collector) -> Labels:
    for line, text in text_lines(path):
        try:
            if not _HEADER.match(text):
                _add_row(text.split(), collector)
        except BadObject as cause:
            raise UserError(f"{path}, line {line}: {cause}") from None
    return collector.take()


def _add_row(fields: list[str], collector: Collector) -> None:
    if len(fields) < 9:
        raise BadObject(
            "a DOTA row is 'x1 y1 x2 y2 x3 y3 x4 y4 class difficulty', with spaces between the values; "
            f"this one has {len(fields)} of them."
        )
    corners, words = [number(field) for field in fields[:8]], fields[8:]
    difficulty = int(words.pop()) if len(words) > 1 and words[-1].isdecimal() else 0
    collector.add(corners, collector.class_named(" ".join(words)), difficulty > 0)
