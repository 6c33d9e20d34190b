"""Memory and time of predict on a synthetic GeoTIFF pair: `python benchmarks/orthomosaic.py best.pt [tile=1024]`.

The RGB file has an alpha band. The thermal one is float, at half the resolution, and in another UTM zone, which turns
it by about 4 degrees. The demo's weights know its vehicles.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio import Affine
from rasterio.warp import transform

from remotedet.data.synthetic import draw_pair, place_vehicles
from remotedet.geometry import boxes_to_corners
from remotedet.geometry.overlap import polygon_iou

PATCH, ROWS = 512, 512
RGB_CRS, THERMAL_CRS = "EPSG:32633", "EPSG:32632"
RGB_GRID = Affine(0.2, 0, 300_000, 0, -0.2, 5_000_000)
NO_DATA = -10_000


def convert(source: str, target: str, points: np.ndarray) -> np.ndarray:
    return np.column_stack(transform(source, target, *points.T))


def draw_patch() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """RGB, degrees and boxes of the square that the scene repeats."""
    random = np.random.default_rng(0)
    vehicles = place_vehicles(random, PATCH)
    bgr, heat = draw_pair(random, vehicles, PATCH, night=False)
    return bgr[..., ::-1], heat * np.float32(0.125) + 5, np.array([vehicle.box for vehicle in vehicles])


def write_rgb(path: Path, patch: np.ndarray, size: tuple[int, int], layout: dict) -> None:
    width, height = size
    opaque = np.dstack([patch, np.full(patch.shape[:2], 255, np.uint8)]).transpose(2, 0, 1)
    strip = np.tile(opaque, math.ceil(width / PATCH))[..., :width]
    with rasterio.open(path, "w", "GTiff", width, height, 4, RGB_CRS, RGB_GRID, "uint8", alpha="yes", **layout) as file:
        for top in range(0, height, PATCH):
            file.write(strip[:, : height - top], window=((top, min(top + PATCH, height)), (0, width)))


def write_thermal(path: Path, patch: np.ndarray, size: tuple[int, int], layout: dict) -> None:
    corners = np.column_stack(RGB_GRID @ tuple((np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size).T))
    places, step = convert(RGB_CRS, THERMAL_CRS, corners), 2 * RGB_GRID.a
    grid = Affine(step, 0, places[:, 0].min(), 0, -step, places[:, 1].max())
    width, height = np.ceil(np.ptp(places, axis=0) / step).astype(int).tolist()
    profile = (width, height, 1, THERMAL_CRS, grid, "float32", NO_DATA)
    with rasterio.open(path, "w", "GTiff", *profile, **layout) as file:
        for top in range(0, height, ROWS):
            rows = min(ROWS, height - top)
            # Over so few rows, the map to the RGB pixels is nearly affine, piece by piece.
            pieces = []
            for left in range(0, width, ROWS):
                local = np.float32([(0, 0), (ROWS, 0), (0, ROWS)])
                places = np.column_stack(grid @ tuple((local + np.array([left, top]) + 0.5).T))
                pixels = np.column_stack(~RGB_GRID @ tuple(convert(THERMAL_CRS, RGB_CRS, places).T)) - 0.5
                matrix = cv2.getAffineTransform(local, np.float32(pixels - pixels[0] // PATCH * PATCH))
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                pieces.append(cv2.warpAffine(patch, matrix, (ROWS, rows), flags=flags, borderMode=cv2.BORDER_WRAP))
            file.write((np.hstack(pieces)[:, :width] * 8).round() / 8, 1, window=((top, top + rows), (0, width)))


def recall(geojson: Path, boxes: np.ndarray, size: tuple[int, int]) -> tuple[int, int, int]:
    """The features, the vehicles that lie inside the scene, and those of them that a feature matches at IoU 0.5."""
    rings = [feature["geometry"]["coordinates"][0][:4] for feature in json.loads(geojson.read_text())["features"]]
    places = convert("EPSG:4326", RGB_CRS, np.reshape(rings, (-1, 2)))
    found = np.column_stack(~RGB_GRID @ tuple(places.T)).reshape(-1, 4, 2)
    cells, truth, vehicles, hits = found.mean(1) // PATCH, boxes_to_corners(boxes), 0, 0
    for cell in np.ndindex(*(math.ceil(side / PATCH) for side in size)):
        here = truth + np.multiply(cell, PATCH)
        here = here[(here <= size).all((1, 2))]
        vehicles += len(here)
        hits += int((polygon_iou(here, found[(cells == cell).all(1)]) > 0.5).any(1).sum())
    return len(found), vehicles, hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("options", nargs="*", help="for predict")
    parser.add_argument("--size", type=int, nargs=2, default=(20_000, 20_000), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--striped", action="store_true", help="store the files in strips, not in tiles")
    given = parser.parse_args()
    layout = {"tiled": not given.striped, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
    with tempfile.TemporaryDirectory() as folder, rasterio.Env(GDAL_CACHEMAX=2**27):
        rgb, tir, (colour, degrees, boxes) = Path(folder, "rgb.tif"), Path(folder, "tir.tif"), draw_patch()
        write_rgb(rgb, colour, given.size, layout)
        write_thermal(tir, degrees, given.size, layout)
        command = [
            "-m",
            "remotedet",
            "predict",
            f"model={given.model}",
            f"rgb={rgb}",
            f"tir={tir}",
            f"project={folder}",
        ]
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command, *given.options])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("predict failed")
        seconds, peak = time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        found, vehicles, hits = recall(Path(folder, "predict/predictions.geojson"), boxes, given.size)
    print(f"{seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, peak {peak / 1e9:.2f} GB")
    print(f"{found:,} features; {hits:,} of {vehicles:,} vehicles found at polygon IoU 0.5")


if __name__ == "__main__":
    main()
