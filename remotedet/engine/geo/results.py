"""`Results` of an orthomosaic, which hold a preview in place of the scene."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ultralytics.engine.results import OBB, Results

from remotedet.data.geo.gdal import gdal_session
from remotedet.data.geo.georeference import Georeference
from remotedet.data.registration.homography import Size
from remotedet.engine.geo.geojson import features
from remotedet.engine.pictures import as_bgr
from remotedet.engine.results import ExtendedResults
from remotedet.errors import UserError


class SceneResults(ExtendedResults):
    """`obb` and `orig_shape` are in the file's pixels, however small `orig_img` is."""

    def __init__(
        self,
        preview: np.ndarray,
        size: Size,
        image: str,
        names: Sequence[str],
        rows: np.ndarray,
        speed: dict[str, float],
        place: Georeference | None,
    ) -> None:
        super().__init__(as_bgr(preview), image, dict(enumerate(names)), speed=speed)
        self.orig_shape, self._place = size[::-1], place
        self.obb = OBB(torch.from_numpy(rows).float(), self.orig_shape)

    def to_geojson(self) -> dict[str, Any]:
        """A FeatureCollection, as in predictions.geojson."""
        if self._place is None:
            raise UserError(f"{self.path} has no place on the Earth, so there is no GeoJSON.")
        rows = self.obb.cpu().numpy().data.astype(np.float64)
        with gdal_session():
            found = list(features(self.path, rows, list(self.names.values()), self._place))
        return {"type": "FeatureCollection", "features": found}

    def plot(self, *args: Any, **kwargs: Any) -> Any:
        picture = self.orig_img if kwargs.get("img") is None else kwargs["img"]
        rows = torch.as_tensor(self.obb.data).clone()
        rows[:, :4] *= max(picture.shape[:2]) / max(self.orig_shape)
        return Results(picture, self.path, self.names, obb=rows).plot(*args, **kwargs)
