"""What predict writes for an orthomosaic, part by part."""

from pathlib import Path

import numpy as np

from remotedet.data.frames import Frame
from remotedet.data.geo.georeference import Georeference
from remotedet.data.geo.orthomosaic import Orthomosaic
from remotedet.data.tiling import Tiling
from remotedet.engine.geo.geojson import GeoJsonFile, features
from remotedet.engine.inference import Detections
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
        if self._geojson and self._place:
            self._geojson.add(features(self._image, rows, self._files.names, self._place))
        self._files.add_rows(self._image, self._detections(rows))

    def finish(self, rows: np.ndarray, tiling: Tiling, is_whole: bool) -> None:
        """Takes all the rows again. Labels of part of a scene would teach that the rest is background."""
        found, stem, scene = self._detections(rows), Path(self._image).stem, self._scene
        if self._files.labels and is_whole:
            tile = tiling.side if tiling.scales == (1,) else None  # or training would shrink the scene
            stem = self._files.labels.add(self._image, found, tile, listed=scene.pairs_as_images)
            if not scene.pairs_as_images:
                LOGGER.warning(
                    f"{self._image} gets labels, but is left out of the data YAML: training does not use "
                    "georeferencing. Bring the thermal file onto the RGB grid with gdalwarp first."
                )
        if self._files.pictures:
            panels = list(scene.previews())
            self._files.add_picture(stem, panels, found, max(panels[0].shape[:2]) / max(scene.size))

    def _detections(self, rows: np.ndarray) -> Detections:
        blank = np.broadcast_to(np.uint8(0), (*self._scene.size[::-1], 1))  # has the scene's size, and takes no memory
        frame = Frame(blank, 0, dict.fromkeys(self._scene.modalities, blank))
        return Detections(frame, rows[:, :5], rows[:, 5], rows[:, 6].astype(np.int64), {})
