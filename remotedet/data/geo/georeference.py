"""From a raster's pixels to places on the ground, and to another raster's pixels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from remotedet.data.geo.gdal import import_rasterio
from remotedet.data.registration.homography import project
from remotedet.errors import UserError

WGS84 = "EPSG:4326"  # rasterio gives longitude first
EQUATORIAL_RADIUS, ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3


class Footprints(NamedTuple):
    rings: np.ndarray  # (N, 4, 2) longitude and latitude, anticlockwise
    centres: np.ndarray
    lengths: np.ndarray  # metres on the ellipsoid
    widths: np.ndarray
    headings: np.ndarray  # of the long side, in degrees clockwise from true north, in [0, 180)


@dataclass(frozen=True)
class Georeference:
    name: str
    transform: np.ndarray  # from pixels, of which the first spans 0 to 1
    crs: Any  # None if the file names none

    @property
    def is_on_earth(self) -> bool:
        """A survey in a site's own coordinates is not."""
        return bool(self.crs) and (self.crs.is_projected or self.crs.is_geographic)

    def pixels_in(self, other: "Georeference", points: np.ndarray) -> np.ndarray:
        """A file that names no coordinate system is taken to share the other's."""
        places = project(self.transform, points)
        if self.crs and other.crs and self.crs != other.crs:
            places = self._converted(places, other.crs, other.name)
        if other.crs and other.crs.is_geographic:
            turn = 2 * np.pi / other.crs.units_factor[1]
            places[:, 0] -= turn * np.round((places[:, 0] - other.transform[0, 2]) / turn)
        return project(np.linalg.inv(other.transform), places)

    def footprints(self, corners: np.ndarray) -> Footprints:
        """Of (N, 4, 2) corners in pixels."""
        rings = self._converted(project(self.transform, corners.reshape(-1, 2)), WGS84, "WGS 84").reshape(-1, 4, 2)
        # A box on the antimeridian stays in one piece.
        rings[..., 0] -= 360 * np.round((rings[..., 0] - rings[:, :1, 0]) / 360)
        rings[..., 0] -= 360 * np.round(rings[..., 0].mean(1, keepdims=True) / 360)
        centres = rings.mean(1)
        metres = (rings - centres[:, None]) * _metres_a_degree(centres[:, 1])[:, None]
        first, second = metres[:, 1] + metres[:, 2], metres[:, 2] + metres[:, 3]  # the sides, as the centre is at 0
        clockwise = first[:, 0] * second[:, 1] < first[:, 1] * second[:, 0]
        rings[clockwise] = rings[clockwise, ::-1]
        sides = np.hypot(*first.T), np.hypot(*second.T)
        east, north = np.where(sides[0] >= sides[1], first.T, second.T)
        return Footprints(
            rings, centres, np.maximum(*sides), np.minimum(*sides), np.degrees(np.arctan2(east, north)) % 180
        )

    def _converted(self, places: np.ndarray, crs: Any, target: str) -> np.ndarray:
        rasterio = import_rasterio()
        from rasterio.warp import transform

        try:
            converted = np.column_stack(transform(self.crs, crs, *places.T.tolist())) if len(places) else places
        except rasterio._err.CPLE_BaseError:
            converted = np.full_like(places, np.nan)
        if not np.isfinite(converted).all() or (crs == WGS84 and (np.abs(converted[:, 1]) > 90).any()):
            raise UserError(
                f"The coordinates of {self.name} cannot be converted to those of {target}. "
                "Check that each file names the coordinate system that it is really in."
            )
        return converted


def _metres_a_degree(latitudes: np.ndarray) -> np.ndarray:
    """East and north, from the ellipsoid's two radii of curvature."""
    radians = np.radians(latitudes)
    squeeze = 1 - ECCENTRICITY_SQUARED * np.sin(radians) ** 2
    radii = np.column_stack([np.cos(radians), (1 - ECCENTRICITY_SQUARED) / squeeze])
    return np.radians(radii * (EQUATORIAL_RADIUS / np.sqrt(squeeze))[:, None])
