"""Detections as text: predictions.csv and DOTA's Task1 files. Both are written an image at a time."""

import csv
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from remotedet.engine.inference import Detections
from remotedet.engine.run_folder import replacing
from remotedet.errors import UserError
from remotedet.geometry import boxes_to_corners

COLUMNS = ["image", "class", "confidence", "cx", "cy", "w", "h", "angle_deg"]
COLUMNS += [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would evaluate a cell that starts so


def as_text(cell: str) -> str:
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


class PredictionTable:
    def __init__(self, path: Path, names: Sequence[str], more_columns: Sequence[str] = ()) -> None:
        self.path, self.names = path, [as_text(name) for name in names]
        self._append([[*COLUMNS, *more_columns]])

    def add(self, image: str, found: Detections, *more_columns: Sequence) -> None:
        image = f"./{image}" if image.startswith(_FORMULA_STARTS) else image
        # Rounding must not carry an angle to +90, which is outside its range.
        degrees = np.minimum(np.degrees(found.boxes[:, 4]), 89.999)
        numbers = np.column_stack([found.boxes[:, :4], degrees, boxes_to_corners(found.boxes).reshape(-1, 8)])
        rows = zip(
            found.classes, found.confidences.round(6).tolist(), numbers.round(3).tolist(), *more_columns, strict=True
        )
        self._append([[image, self.names[index], score, *values, *more] for index, score, values, *more in rows])

    def _append(self, rows: list[list]) -> None:
        with self.path.open("a", newline="", encoding="utf-8", errors="surrogateescape") as file:
            csv.writer(file).writerows(rows)


def dota_image_name(stem: str) -> str:
    return re.sub(r"\s", "_", stem)  # the format splits its fields at white space


class DotaFiles:
    ROW = "%s %.9g" + " %.3f" * 8 + "\n"

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        safe = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name) for name in names]
        if len(set(safe)) < len(safe):
            raise UserError(f"Two of the classes {list(names)} would share a DOTA file name. Rename one.")
        self.paths = [folder / f"Task1_{name}.txt" for name in safe]
        folder.mkdir()
        for path in self.paths:
            path.touch()

    def add(self, stem: str, found: Detections) -> None:
        image = dota_image_name(stem)
        rows = np.column_stack([found.confidences, boxes_to_corners(found.boxes).reshape(-1, 8)])
        for index in np.unique(found.classes):
            with self.paths[index].open("a", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(self.ROW % (image, *row) for row in rows[found.classes == index].tolist())

    def zip(self, target: Path) -> None:
        """As the DOTA server takes them: a file for every class, in no folder."""
        with replacing(target) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in self.paths:
                archive.write(path, path.name)
