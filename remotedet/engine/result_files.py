"""What predict writes for each image, as it comes."""

from collections.abc import Sequence
from pathlib import Path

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
        self.table = PredictionTable(self.folder / "predictions.csv", names)
        self.dota = DotaFiles(self.folder / "dota", names) if options.save_dota else None
        self.labels = LabelFiles(self.folder, names, options) if options.save_txt or options.save_dota else None

    def add(self, image: str, found: Detections) -> None:
        stem = Path(image).stem
        self.table.add(image, found)
        if self.dota:
            self.dota.add(stem, found)
        if self.labels:
            stem = self.labels.add(image, found)
        if self.pictures:
            path, copy = self.folder / f"{stem}.jpg", 1
            while path.exists():  # files from several folders can share a stem
                copy += 1
                path = self.folder / f"{stem}-{copy}.jpg"
            scored = zip(found.classes, found.confidences, strict=True)
            captions = [f"{self.names[index]} {confidence:.2f}" for index, confidence in scored]
            save_picture(path, side_by_side(found.frame.originals.values(), found.boxes, found.classes, captions))
