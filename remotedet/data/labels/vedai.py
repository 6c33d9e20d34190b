"""VEDAI text: centre, angle, class id, two flags, then the corners' four x and four y."""

from pathlib import Path

from remotedet.data.labels.collector import BadObject, Collector, Labels, add_rows, number

# The release's ids, each with the names that a data YAML may use for it. 7 and 8 are too rare to be classes.
NAMES = {
    "1": ("car",),
    "2": ("truck",),
    "4": ("tractor",),
    "5": ("camping_car", "camping-car", "camping car"),
    "7": ("other",),
    "8": ("other",),
    "9": ("van",),
    "10": ("other",),
    "11": ("pickup", "pick-up"),
    "23": ("boat",),
    "31": ("plane",),
}


def read_vedai(path: Path, size: tuple[int, int], collector: Collector) -> Labels:
    add_rows(path, _add_row, collector)
    return collector.take()


def _add_row(text: str, collector: Collector) -> None:
    fields = text.split()
    if len(fields) != 14:
        raise BadObject(
            "a VEDAI row has 14 values (cx cy angle class flag flag x1 x2 x3 x4 y1 y2 y3 y4), with spaces between "
            f"them; this one has {len(fields)}."
        )
    values = [number(field) for field in fields]
    class_id = f"{values[3]:g}"
    names = NAMES.get(class_id, (class_id,))
    name = next(filter(collector.knows, (class_id, *names)), names[0])
    corners = [value for corner in zip(values[6:10], values[10:], strict=True) for value in corner]
    collector.add(corners, collector.class_named(name))
