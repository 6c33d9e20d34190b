"""What predict writes for an orthomosaic, part by part."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from remotedet.data.frames import Frame
from remotedet.data.georeference import Georeference
from remotedet.data.orthomosaic import Orthomosaic
from remotedet.data.tiling import Tiling
from remotedet.engine.geojson import GeoJsonFile, features
from remotedet.engine.image_lists import ImageLists
from remotedet.engine.inference import Detections
from remotedet.engine.label_files import LabelFiles
from remotedet.engine.pictures import save_picture, side_by_side
from remotedet.engine.result_files import ResultFiles
from remotedet.log import LOGGER


class SceneFiles:
    """Rows are (cx, cy, w, h, angle, confidence, class) in the file's pixels."""

    def __init__(
        self,
        files: ResultFiles,
        geojson: GeoJsonFile | None,
        image: str,
        scene: Orthomosaic,
        place: Georeference | None,
    ) -> None:
        self.folder = files.folder
        self._files, self._geojson, self._image, self._scene, self._place = files, geojson, image, scene, place

    def add(self, rows: np.ndarray) -> None:
        found = self._detections(rows)
        if self._geojson and self._place:
            self._geojson.add(features(self._image, rows, self._files.names, self._place))
        self._files.table.add(self._image, found)
        if self._files.dota:
            self._files.dota.add(Path(self._image).stem, found)

    def finish(self, rows: np.ndarray, tiling: Tiling, is_whole: bool) -> None:
        """Takes all the rows again. Labels of part of a scene would teach that the rest is background."""
        found, stem = self._detections(rows), Path(self._image).stem
        if self._files.labels and is_whole:
            stem = self._save_labels(self._files.labels, found, tiling)
        if self._files.pictures:
            self._save_preview(stem, found)

    def _save_labels(self, labels: LabelFiles, found: Detections, tiling: Tiling) -> str:
        if tiling.scales == (1,):  # or training would shrink the scene
            labels.options = replace(labels.options, tile=tiling.side)
        if not self._scene.pairs_as_images:
            sources = {key: getattr(labels.options, key) for key in self._scene.modalities}
            labels.images = labels.images or ImageLists(self.folder, sources)
            del labels.images.pairs[self._image]
            LOGGER.warning(
                f"{self._image} gets labels, but is left out of the data YAML: training does not use georeferencing. "
                "Bring the thermal file onto the RGB grid with gdalwarp first."
            )
        return labels.add(self._image, found)

    def _save_preview(self, stem: str, found: Detections) -> None:
        panels = list(self._scene.previews())
        path, copy = self.folder / f"{stem}.jpg", 1
        while path.exists():  # files from several folders can share a stem
            copy += 1
            path = self.folder / f"{stem}-{copy}.jpg"
        zoom = max(panels[0].shape[:2]) / max(self._scene.size)
        # On a shrunken scene, captions would hide the objects.
        scored = zip(found.classes, found.confidences, strict=True) if zoom == 1 else ()
        captions = [f"{self._files.names[index]} {confidence:.2f}" for index, confidence in scored]
        save_picture(path, side_by_side(panels, found.boxes * [zoom, zoom, zoom, zoom, 1], found.classes, captions))

    def _detections(self, rows: np.ndarray) -> Detections:
        blank = np.broadcast_to(np.uint8(0), (*self._scene.size[::-1], 1))  # has the scene's size, and takes no memory
        frame = Frame(blank, 0, dict.fromkeys(self._scene.modalities, blank))
        return Detections(frame, rows[:, :5], rows[:, 5], rows[:, 6].astype(np.int64), {})
