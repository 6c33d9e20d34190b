"""Synthetic GeoTIFFs, a stand-in detector, and map projections written out so that PROJ does not judge itself."""

import json
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio import Affine
from rasterio.enums import ColorInterp

from remotedet.data.geo import orthomosaic
from remotedet.data.geo.header import read_geo_header
from remotedet.data.tiling import Tile
from remotedet.engine import predictor
from remotedet.engine.hardware import select_hardware
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.options import PredictOptions, parse_options

RADIUS, FLATTENING = 6378137.0, 1 / 298.257223563
UTM, MERCATOR = "EPSG:32633", "EPSG:3857"
GRID = Affine(0.1, 0, 390_000, 0, -0.1, 5_820_000)  # Berlin, where grid north is 1.3 degrees from true north
SIZE = (900, 700)
RUN = Path("runs/predict/predict")
# Centre, sides and degrees. Several lie on the seams of the default tiles.
CARS = [(100 + 170 * (i % 5), 90 + 140 * (i // 5), 48, 22, -80 + 8.5 * i) for i in range(20)]


def utm_to_degrees(points):
    """Krüger's series for zone 33 north."""
    n = FLATTENING / (2 - FLATTENING)
    x, y = np.moveaxis(np.asarray(points), -1, 0)
    grid = (y + 1j * (x - 500_000)) / (0.9996 * RADIUS / (1 + n) * (1 + n**2 / 4))
    betas = (n / 2 - 2 * n**2 / 3 + 37 * n**3 / 96, n**2 / 48 + n**3 / 15, 17 * n**3 / 480)
    deltas = (2 * n - 2 * n**2 / 3 - 2 * n**3, 7 * n**2 / 3 - 8 * n**3 / 5, 56 * n**3 / 15)
    sphere = grid - sum(beta * np.sin(2 * j * grid) for j, beta in enumerate(betas, 1))
    conformal = np.arcsin(np.sin(sphere.real) / np.cosh(sphere.imag))
    latitude = conformal + sum(delta * np.sin(2 * j * conformal) for j, delta in enumerate(deltas, 1))
    return np.stack([15 + np.degrees(np.arctan2(np.sinh(sphere.imag), np.cos(sphere.real))), np.degrees(latitude)], -1)


def degrees_to_mercator(points):
    longitude, latitude = np.radians(np.moveaxis(points, -1, 0))
    return RADIUS * np.stack([longitude, np.arcsinh(np.tan(latitude))], -1)


def apply(transform, points):
    return np.asarray(points) @ np.reshape(transform[:6], (2, 3))[:, :2].T + (transform.c, transform.f)


def corners(cars=CARS):
    return np.array([cv2.boxPoints(((x, y), (w, h), angle)) for x, y, w, h, angle in cars], float)


def draw(shapes, size, ground=60, paint=220):
    """Eight times too large, so that edges land where they should."""
    fine = np.full((size[1] * 8, size[0] * 8), ground, np.uint8)
    cv2.fillPoly(fine, ((shapes * 8 - 0.5) * 16).round().astype(np.int32), paint, shift=4)
    return cv2.resize(fine, size, interpolation=cv2.INTER_AREA)


HEAT = draw(corners(), SIZE)
COLOUR = np.dstack([HEAT, HEAT // 2, np.full_like(HEAT, 30)])  # R, G, B


def write(name, pixels, transform=GRID, crs=UTM, roles=None, mask=None, **profile):
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), planes.shape, strict=True))
    with rasterio.open(
        name, "w", "GTiff", dtype=planes.dtype, transform=transform, crs=crs, **shape, **profile
    ) as file:
        if roles:
            file.colorinterp = [ColorInterp[role] for role in roles.split()]
        file.write(planes)
        if mask is not None:
            file.write_mask(mask)
    return Path(name)


class Blobs(Runtime):
    """Stands in for a network: it fits a rectangle to each bright patch of one channel."""

    def __init__(self, channel=3, modalities=("rgb", "tir"), imgsz=(512, 640), shape=None):
        card = ModelCard(("car", "truck"), modalities, imgsz, 0, "tir", modality_dropout=0.1)
        super().__init__("blobs", card, select_hardware(PredictOptions(device="cpu"), scans=False), 32, shape)
        self.channel, self.inputs, self.on_tile = channel, [], lambda count: None

    def candidates(self, frames, min_confidence):
        self.inputs += frames
        self.on_tile(len(self.inputs))
        return [self._find(frame[..., self.channel]) for frame in frames]

    @staticmethod
    def _find(plane):
        rows = []
        _, labels, stats, _ = cv2.connectedComponentsWithStats((plane > 135).astype(np.uint8))
        for label, (left, top, width, height, area) in enumerate(stats[1:], 1):
            points = np.argwhere(labels[top : top + height, left : left + width] == label)[:, ::-1] + (left, top)
            if area > 30:
                variances, axes = np.linalg.eigh(np.cov(points.T, ddof=0) + np.eye(2) / 12)
                sides = np.sqrt(12 * variances[::-1])
                rows.append([*(points.mean(0) + 0.5), *sides, np.arctan2(*axes[::-1, 1]), area / (area + 99), 0])
        return np.reshape(rows, (-1, 7))


def run(rgb=None, tir=None, runtime=None, **options):
    sources = {key: value for key, value in (("rgb", rgb), ("tir", tir)) if value is not None}
    return list(predictor.predict(runtime or Blobs(), sources, parse_options(PredictOptions, sources | options), True))


def worst_miss(found, truth):
    """The furthest that a true corner lies from the found corner nearest to it."""
    assert len(found) == len(truth)
    return np.linalg.norm(np.reshape(truth, (-1, 1, 2)) - np.reshape(found, (-1, 2)), axis=2).min(1).max()


def miss(result, cars=CARS):
    return worst_miss(result.obb.xyxyxyxy.numpy(), corners(cars))


def collection():
    return json.loads((RUN / "predictions.geojson").read_text())


def rings():
    return np.array([feature["geometry"]["coordinates"][0] for feature in collection()["features"]])


def seen_by_network(**pair):
    with orthomosaic.open_orthomosaic(pair, {key: read_geo_header(path) for key, path in pair.items()}) as scene:
        size = scene.region.size
        with scene.reading(size[1]):
            return scene.read(Tile(0, 0, *size, 1), size)
