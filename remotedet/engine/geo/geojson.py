"""Detections as RFC 7946 GeoJSON, in a file that is valid after every write."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from remotedet.data.geo.georeference import Georeference
from remotedet.geometry import boxes_to_corners

DEGREE_DECIMALS = 9  # a tenth of a millimetre


def features(image: str, rows: np.ndarray, names: Sequence[str], place: Georeference) -> Iterator[dict[str, Any]]:
    """`rows` are (cx, cy, w, h, angle, confidence, class), in the pixels that `place` starts from."""
    found = place.footprints(boxes_to_corners(rows[:, :5]))
    columns = {
        "confidence": rows[:, 5].round(6),
        "length_m": found.lengths.round(3),
        "width_m": found.widths.round(3),
        "heading_deg": found.headings.round(2) % 180,
        "longitude": found.centres[:, 0].round(DEGREE_DECIMALS),
        "latitude": found.centres[:, 1].round(DEGREE_DECIMALS),
    }
    rings = found.rings[:, [0, 1, 2, 3, 0]].round(DEGREE_DECIMALS)
    for index, ring, values in zip(rows[:, 6], rings, np.column_stack(list(columns.values())), strict=True):
        yield {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring.tolist()]},
            "properties": {
                "image": image,
                "class": names[int(index)],
                **dict(zip(columns, values.tolist(), strict=True)),
            },
        }


class GeoJsonFile:
    """Each addition overwrites the closing brackets and brings its own, in one write."""

    def __init__(self, path: Path) -> None:
        self.path, self._end, self._separator = path, 0, ""
        path.touch()
        self._append('{"type": "FeatureCollection", "features": [')

    def add(self, found: Iterator[dict[str, Any]]) -> None:
        if lines := [json.dumps(feature) for feature in found]:
            self._append(self._separator + "\n" + ",\n".join(lines))
            self._separator = ","

    def finish(self) -> None:
        self._append("", complete=True)

    def _append(self, text: str, complete: bool = False) -> None:
        ending = f'\n], "complete": {json.dumps(complete):5}}}\n'
        with self.path.open("r+b") as file:
            file.seek(self._end)
            file.write((text + ending).encode("ascii"))
        self._end += len(text)
