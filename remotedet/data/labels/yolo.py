"""YOLO text: a class id, then four corners or an upright box, as fractions of the image."""

from pathlib import Path

from remotedet.data.labels.collector import BadObject, Collector, Labels, add_rows, number, upright_corners

# A corner may lie outside the image, but not by a whole image.
_LOWEST, _HIGHEST = -1, 2


def read_yolo(path: Path, size: tuple[int, int], collector: Collector) -> Labels:
    add_rows(path, _add_row, collector)
    return collector.take(scale=size)


def _add_row(text: str, collector: Collector) -> None:
    fields = text.split()
    if len(fields) not in (5, 9):
        raise BadObject(
            "a YOLO row has 9 values (class x1 y1 ... x4 y4) or 5 (class cx cy w h), with spaces between them; "
            f"this one has {len(fields)}. For other kinds of label, set 'format' in the data YAML."
        )
    class_id, *values = map(number, fields)
    for value in values:
        if not _LOWEST <= value <= _HIGHEST:
            raise BadObject(f"{value:g} looks like pixels. YOLO coordinates are fractions of the image, from 0 to 1.")
    if len(values) == 4:
        x, y, width, height = values
        if min(width, height) < 0:
            raise BadObject("the width or the height is negative.")
        values = upright_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    collector.add(values, collector.class_numbered(class_id))
