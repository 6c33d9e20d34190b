"""What predict writes for each image, as it comes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from remotedet.engine.inference import Detections
from remotedet.engine.label_files import LabelFiles
from remotedet.engine.pictures import save_picture, side_by_side
from remotedet.engine.run_folder import create_run_folder
from remotedet.engine.tables import DotaFiles, PredictionTable
from remotedet.options import PredictOptions


class ResultFiles:
    def __init__(self, names: Sequence[str], options: PredictOptions) -> None:
        self.names, self.pictures = names, options.save
        self.folder = create_run_folder("predict", options)
        self._table = PredictionTable(self.folder / "predictions.csv", names)
        self._dota = DotaFiles(self.folder / "dota", names) if options.save_dota else None
        self.labels = LabelFiles(self.folder, names, options) if options.save_txt or options.save_dota else None

    def add(self, image: str, found: Detections) -> None:
        self.add_rows(image, found)
        stem = self.labels.add(image, found) if self.labels else Path(image).stem
        if self.pictures:
            self.add_picture(stem, found.frame.originals.values(), found)

    def add_rows(self, image: str, found: Detections) -> None:
        self._table.add(image, found)
        if self._dota:
            self._dota.add(Path(image).stem, found)

    def add_picture(self, stem: str, panels: Iterable[np.ndarray], found: Detections, zoom: float = 1) -> None:
        """On panels that are shrunken by `zoom`, captions would hide the objects."""
        path, copy = self.folder / f"{stem}.jpg", 1
        while path.exists():  # files from several folders can share a stem
            copy += 1
            path = self.folder / f"{stem}-{copy}.jpg"
        scored = zip(found.classes, found.confidences, strict=True) if zoom == 1 else ()
        captions = [f"{self.names[index]} {confidence:.2f}" for index, confidence in scored]
        save_picture(path, side_by_side(panels, found.boxes * [zoom, zoom, zoom, zoom, 1], found.classes, captions))
