"""GeoTIFFs through predict. Places are checked against map projections written out here, not against PROJ."""

import http.server
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import yaml
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from remotedet import UserError
from remotedet.cli import main
from remotedet.data.geo import orthomosaic, raster
from remotedet.data.geo.header import read_geo_header
from remotedet.data.letterbox import PAD_VALUE
from remotedet.data.registration.rig import Rig
from remotedet.data.tiling import Tile
from remotedet.engine import predictor
from remotedet.engine.geo import predictor as geo_predictor
from remotedet.engine.hardware import select_hardware
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.options import PredictOptions, parse_options

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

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


@pytest.fixture
def files():
    return write("rgb.tif", COLOUR), write("tir.tif", HEAT)


@pytest.mark.parametrize(
    "grid",
    [GRID, GRID @ Affine.rotation(25), GRID @ Affine.scale(1, -1)],
    ids=["north up", "rotated", "south up"],
)
def test_geojson_corners_land_within_a_pixel_of_the_truth(grid):
    (result,) = run(write("rgb.tif", COLOUR, grid), write("tir.tif", HEAT, grid))
    truth = utm_to_degrees(apply(grid, corners()))
    pixels_a_degree = np.array([np.cos(np.radians(52.5)), 1]) * 1_113_000
    assert worst_miss(rings()[:, :4] * pixels_a_degree, truth * pixels_a_degree) < 0.7
    assert collection()["complete"] is True
    assert set(collection()) == {"type", "features", "complete"}  # RFC 7946 has no crs
    for feature in collection()["features"]:
        shape, facts = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert shape.is_valid and shape.exterior.is_ccw
        car = np.linalg.norm(truth.mean(1) - (facts["longitude"], facts["latitude"]), axis=1).argmin()
        sides = np.diff(degrees_to_mercator(truth[car, :3]), axis=0)  # which keeps angles, and has true north up
        heading = np.degrees(np.arctan2(*max(sides, key=np.linalg.norm)))
        assert abs((facts["heading_deg"] - heading + 90) % 180 - 90) < 0.9
        assert (facts["length_m"], facts["width_m"]) == pytest.approx((4.8, 2.2), abs=0.08)
        assert (facts["class"], facts["image"]) == ("car", "rgb.tif")
    table = pd.read_csv(RUN / "predictions.csv")
    assert worst_miss(table.loc[:, "x1":].to_numpy(), corners()) < 0.7
    assert len(pickle.loads(pickle.dumps(result))[:3].cpu().to_geojson()["features"]) == 3
    assert sorted(path.name for path in Path().iterdir()) == ["rgb.tif", "runs", "tir.tif"]


def test_metres_are_true_where_the_map_is_stretched_and_on_the_antimeridian():
    x, y = degrees_to_mercator(np.array([180, 60]))
    run(tir=write("tir.tif", HEAT, Affine(0.2, 0, x - 20, 0, -0.2, y), MERCATOR))
    facts = pd.DataFrame(feature["properties"] for feature in collection()["features"])
    np.testing.assert_allclose(facts.length_m, 4.81, atol=0.08)
    assert np.ptp(rings()[..., 0], axis=1).max() < 1e-3
    assert facts.longitude.abs().between(179.99, 180).all()


@pytest.mark.parametrize(
    ("crs", "step", "turn"), [(UTM, 0.23, 0), (MERCATOR, 0.3, 30), (MERCATOR, 0.07, 0), (4326, 2e-6, 0)]
)
def test_thermal_is_aligned_by_its_georeferencing(crs, step, turn):
    places = apply(GRID, corners())
    places = {UTM: places, MERCATOR: degrees_to_mercator(utm_to_degrees(places)), 4326: utm_to_degrees(places)}[crs]
    grid = Affine.translation(*places[0, 0]) @ Affine.rotation(turn) @ Affine.scale(step, -step)
    shapes = apply(~grid, places)
    low, high = shapes.min((0, 1)) - 12, shapes.max((0, 1)) + 12
    heat = draw(shapes - low, tuple((high - low).astype(int))) * np.float32(0.1) + 5
    (result,) = run(write("rgb.tif", COLOUR), write("tir.tif", heat, grid @ Affine.translation(*low), crs))
    assert miss(result) < 1


def test_detection_covers_what_both_see_and_skips_empty_tiles():
    alpha = np.full_like(HEAT, 255)
    alpha[:300] = 0
    rgb = write("rgb.tif", np.dstack([COLOUR, alpha]), roles="red green blue alpha")
    runtime = Blobs(channel=0)
    (result,) = run(rgb, write("tir.tif", HEAT[:, 360:], GRID @ Affine.translation(360, 0)), runtime, tile=256)
    assert miss(result, [car for car in CARS if car[0] > 360 and car[1] > 300]) < 0.7
    assert len(runtime.inputs) == 3 * 3  # of three columns and four rows
    assert (runtime.inputs[0][:100] == PAD_VALUE).all()


def test_boxes_centred_on_no_data_are_dropped():
    runtime = Blobs()
    runtime._find = lambda _: np.array([[20, 20, 9, 5, 0, 0.9, 0], [20, 400, 9, 5, 0, 0.9, 1]], float)
    heat = HEAT[:512, :640].astype(np.float32)
    heat[:100] = np.nan
    assert run(tir=write("tir.tif", heat), runtime=runtime)[0].obb.cls.tolist() == [1]


@pytest.mark.parametrize("kind", ["nan", "value", "alpha", "mask", "mask beside", "aux"])
def test_no_data_looks_like_padding_and_stays_out_of_the_window(kind):
    valid = np.ones(HEAT.shape, bool)
    valid[:, :190] = False
    heat = np.where(valid, HEAT * np.uint16(3) + 7000, 123).astype(np.uint16)
    if kind == "nan":
        write("tir.tif", np.where(valid, heat, np.nan))
    elif kind == "alpha":
        write("tir.tif", np.dstack([heat, valid * np.uint16(65535)]), roles="gray alpha")
    elif kind == "aux":
        write("tir.tif", heat)
        band = '<PAMRasterBand band="1"><NoDataValue>1.23E+02</NoDataValue></PAMRasterBand>'
        Path("tir.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "mask"):
            write("tir.tif", heat, **{"nodata": 123} if kind == "value" else {"mask": valid})
    pixels, seen = seen_by_network(rgb=write("rgb.tif", COLOUR), tir=Path("tir.tif"))
    np.testing.assert_array_equal(seen, valid)
    assert (pixels[~valid] == PAD_VALUE).all()
    np.testing.assert_allclose(pixels[valid][:, 3], (HEAT[valid] - 60) * (255 / 160), atol=1)


def test_a_white_car_is_not_taken_for_a_white_collar():
    colour = np.dstack([draw(corners(), SIZE, paint=255)] * 3)
    colour[:, :30] = 255
    _, seen = seen_by_network(rgb=write("rgb.tif", colour, nodata=255))
    assert seen[:, 30:].all() and not seen[:, :30].any()


@pytest.mark.parametrize(
    ("pixels", "profile"),
    [
        (COLOUR, {"tiled": True, "compress": "deflate", "bigtiff": "yes", "endianness": "big"}),
        (COLOUR, {"interleave": "band", "compress": "lzw"}),
        (COLOUR[..., ::-1], {"roles": "blue green red"}),
        (np.dstack([COLOUR, 0 * HEAT]), {"roles": "red green blue undefined", "photometric": "rgb"}),
        (COLOUR * np.uint16(257), {}),
        (COLOUR * np.uint16(16), {}),
        (COLOUR / np.float32(255), {}),
    ],
    ids=["BigTIFF", "planar", "BGR", "near infrared", "16 bits", "12 bits", "reflectance"],
)
def test_rgb_as_it_is_saved_looks_the_same(pixels, profile):
    assert read_geo_header(write("rgb.tif", pixels, **profile)).transform is not None
    np.testing.assert_allclose(seen_by_network(rgb=Path("rgb.tif"))[0], COLOUR, atol=1)


@pytest.mark.parametrize("kind", ["grey", "inferno", "jet", "colour table"])
def test_one_palette_and_one_window_serve_the_whole_scene(kind, monkeypatch):
    monkeypatch.setattr(raster, "SAMPLE_PIXELS", 80_000)
    ramp = np.tile(np.linspace(0, 255, 900).round().astype(np.uint8), (300, 1))
    colours = cv2.applyColorMap(ramp, cv2.COLORMAP_INFERNO if kind == "inferno" else cv2.COLORMAP_JET)[..., ::-1]
    write("tir.tif", {"grey": np.dstack([ramp] * 3), "colour table": ramp}.get(kind, colours))
    if kind == "colour table":
        with rasterio.open("tir.tif", "r+") as file:
            file.write_colormap(1, dict(zip(ramp[0].tolist(), map(tuple, colours[0].tolist()), strict=True)))
    runtime = Blobs(0, ("tir",))
    run(tir="tir.tif", runtime=runtime, tile=100, overlap=0)
    np.testing.assert_allclose(
        np.hstack([tile[50, :100, 0] for tile in runtime.inputs[:9]]), ramp[0], atol=3 if kind == "inferno" else 10
    )


def test_a_false_overlap_and_none_are_refused():
    rgb = write("rgb.tif", COLOUR)
    corner_to_corner = GRID @ Affine.translation(1200, 500) @ Affine.rotation(45)
    for grid, crs in [(GRID @ Affine.translation(900, 0), UTM), (GRID, "EPSG:32634"), (corner_to_corner, UTM)]:
        with pytest.raises(UserError, match="do not overlap"):
            run(rgb, write("tir.tif", HEAT, grid, crs))
    assert not Path("runs").exists()


@pytest.mark.parametrize("bare", ["rgb.tif", "rgb.png", "tir.tif"])
def test_a_partner_with_no_georeferencing_shares_the_grid_or_needs_align(bare, files):
    def save(pixels):
        assert cv2.imwrite(bare, np.atleast_3d(pixels)[..., ::-1])
        return (bare, files[1]) if "rgb" in bare else (files[0], bare)

    pixels = COLOUR if "rgb" in bare else HEAT
    assert miss(*run(*save(pixels), Blobs(0))) < 0.7
    truth = rings()
    pair = save(pixels.repeat(2, 0).repeat(2, 1))
    with pytest.raises(UserError, match="align=resize"):
        run(*pair)
    (result,) = run(*pair, align="resize")
    found = [feature["geometry"]["coordinates"][0] for feature in result.to_geojson()["features"]]
    assert worst_miss(found, truth) < 1e-6


def test_a_rig_corrects_the_georeferencing(capsys):
    moved = np.array([[1, 0, 30], [0, 1, 0], [0, 0, 1]], float)
    Rig.from_matrix("", {"rgb": SIZE, "tir": SIZE}, moved).save(Path("rig.yaml"))
    assert miss(*run(write("rgb.tif", COLOUR), write("tir.tif", np.roll(HEAT, -30, 1)), align="rig.yaml")) < 0.7
    assert "takes the place of the georeferencing" in capsys.readouterr().err


def test_realign_undoes_the_drift_between_two_surveys():
    pair = write("rgb.tif", COLOUR), write("tir.tif", np.roll(HEAT, 8, 1))
    assert miss(*run(*pair, realign=True)) < 2 and miss(*run(*pair)) > 7


@pytest.mark.parametrize("kind", ["world file", "aux", "pixel is point"])
def test_other_ways_to_state_the_grid_agree(kind, files):
    wkt = rasterio.CRS.from_string(UTM).to_wkt()
    if kind == "world file":
        cv2.imwrite("other.tif", HEAT)
        Path("other.tfw").write_text("0.1\r\n0\r\n0\r\n-0.1\r\n390000.05\r\n5819999.95\r\n")
        Path("other.prj").write_text(wkt)
    elif kind == "aux":
        write("other.tif", HEAT, Affine.scale(2), MERCATOR)
        grid = "<GeoTransform> 390000, 0.1, 0, 5820000, 0, -0.1</GeoTransform>"
        Path("other.tif.aux.xml").write_text(f"<PAMDataset><SRS>{wkt}</SRS>{grid}</PAMDataset>")
    else:
        with rasterio.open(write("other.tif", HEAT), "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
    np.testing.assert_allclose(read_geo_header(Path("other.tif")).transform.ravel(), tuple(GRID), atol=1e-6, rtol=0)
    assert (
        run(tir="other.tif")[0].to_geojson()["features"][0]["geometry"]
        == (run(tir=files[1])[0].to_geojson()["features"][0]["geometry"])
    )


def test_a_site_grid_aligns_but_gives_no_geojson(capsys):
    tir = write("tir.tif", HEAT[40:], GRID @ Affine.translation(0, 40), None)
    assert miss(*run(write("rgb.tif", COLOUR, crs=None), tir)) < 0.7
    assert "no GeoJSON" in capsys.readouterr().err
    assert not (RUN / "predictions.geojson").exists()


def test_files_that_would_be_misread_are_refused(files, monkeypatch):
    points = [GroundControlPoint(row, column, column, -row) for row, column in ((0, 0), (0, 9), (9, 0))]
    for sources, cause in [
        ((write("raw.tif", HEAT.astype(np.float32)), files[1]), "swapped"),
        ((files[0], write("bands.tif", np.dstack([HEAT] * 5).astype(np.uint16))), "5 bands"),
        ((files[0], write("pinned.tif", HEAT, None, gcps=points)), "gdalwarp"),
    ]:
        with pytest.raises(UserError, match=cause):
            run(*sources)
    monkeypatch.setattr(raster, "MAX_BLOCK_BYTES", 2**20)
    with pytest.raises(UserError, match="TILED=YES"):
        run(tir=write("strip.tif", HEAT.astype(np.float32), blockysize=700, compress="lzw"))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("runtime", "options", "shape", "count"),
    [
        ({}, {}, (640, 640), 4),
        ({"shape": (512, 640)}, {}, (512, 640), 6),
        ({"imgsz": (96, 96)}, {"batch": 4}, (512, 512), 6),
        ({}, {"imgsz": 320}, (320, 320), 15),
        ({}, {"tile_scales": 0.6}, (448, 544), 1),
        ({}, {"tile": 0}, (512, 640), 1),
    ],
)
def test_default_tiles_suit_the_model(runtime, options, shape, count, files, monkeypatch):
    monkeypatch.setattr(orthomosaic, "READ_PIXELS", 200_000)
    runtime = Blobs(**runtime)
    assert miss(*run(*files, runtime, **options)) < 1
    assert [tile.shape[:2] for tile in runtime.inputs] == [shape] * count


def test_results_hold_only_a_preview(files, monkeypatch):
    monkeypatch.setattr(orthomosaic, "PREVIEW_SIDE", 450)
    (result,) = run(*files)
    assert (result.orig_shape, result.orig_img.shape) == ((700, 900), (350, 450, 3))
    small = cv2.resize(COLOUR[..., ::-1], (450, 350), interpolation=cv2.INTER_AREA)
    assert np.abs(result.orig_img - small.astype(int)).mean() < 1
    drawn = (result[:].cpu().plot(labels=False) != result.orig_img).any(2)
    assert drawn[tuple((corners().reshape(-1, 2) / 2).astype(int).T[::-1])].mean() > 0.9
    assert cv2.imread(str(RUN / "rgb.jpg")).shape == (350, 900, 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_results(number, files, monkeypatch):
    monkeypatch.setattr(geo_predictor, "TILES_A_WRITE", 1)
    send, runtime, on_disk = signal.raise_signal, Blobs(), []

    def on_tile(count):
        on_disk.append(len(collection()["features"]))  # what a hard kill would leave
        assert on_disk[-1] == len(pd.read_csv(RUN / "predictions.csv"))
        if count == 18:
            send(number)

    runtime.on_tile = on_tile
    monkeypatch.setattr(signal, "raise_signal", lambda number: number == signal.SIGINT and send(number))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
            run(*files, runtime, tile=200, overlap=60)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (len(runtime.inputs), on_disk[-1], collection()["complete"]) == (18, 5, False)
    assert len(collection()["features"]) == len(pd.read_csv(RUN / "predictions.csv")) == 15
    assert (RUN / "rgb.jpg").is_file()


def test_a_truncated_file_keeps_what_came_before_the_damage(files):
    files[0].write_bytes(files[0].read_bytes()[:1_300_000])
    with pytest.raises(UserError, match=r"rgb\.tif.*damaged"):
        run(*files, tile=256)
    assert len(collection()["features"]) >= 10 and not collection()["complete"]


def test_striped_files_are_read_once(monkeypatch):
    counters = Path("/proc/self/io")
    if not counters.exists():
        pytest.skip("needs Linux's count of the bytes read")
    monkeypatch.setattr(orthomosaic, "LEAST_CACHE", 200_000)
    noise = np.random.default_rng(0).integers(0, 130, (600, 3000, 3), np.uint8)
    rgb = write("rgb.tif", noise, compress="deflate", zlevel=1)
    run(rgb, runtime=Blobs(0), tile=256)  # loads the compiled kernels
    before = int(counters.read_text().split()[1])
    run(rgb, runtime=Blobs(0), tile=256)
    assert int(counters.read_text().split()[1]) - before < 1.3 * rgb.stat().st_size


def test_a_folder_may_mix_plain_and_georeferenced_files():
    Path("in").mkdir()
    for name in "ac":
        write(f"in/{name}.tif", HEAT)
    cv2.imwrite("in/b.tif", HEAT)
    results = run(tir="in", save_dota=True, classes=[0])
    assert [(Path(result.path).stem, len(result)) for result in results] == [("a", 20), ("b", 20), ("c", 20)]
    assert [Path(feature["properties"]["image"]).stem for feature in collection()["features"]] == [*"a" * 20, *"c" * 20]
    assert len((RUN / "dota/Task1_car.txt").read_text().splitlines()) == 60
    assert len(run(tir="in/a.tif", classes=[1])[0]) == 0


def test_labels_train_only_where_the_files_share_a_grid(files, capsys):
    run(*files, save_txt=True)
    labels = np.loadtxt(RUN / "labels/rgb.txt")
    assert worst_miss(labels[:, 1:].reshape(-1, 4, 2) * SIZE, corners()) < 0.7
    assert yaml.safe_load((RUN / "data.yaml").read_text())["recipe"] == {"tile": 640}
    (result,) = run(files[0], write("moved.tif", HEAT, GRID @ Affine.translation(9, 0)), save_txt=True)
    assert len(np.loadtxt(Path(result.save_dir, "labels/rgb.txt"))) == 20
    assert not Path(result.save_dir, "data.yaml").exists()
    assert "gdalwarp" in capsys.readouterr().err


def test_without_rasterio_one_grid_still_works_and_two_are_refused(files, monkeypatch, capsys):
    shifted, other = write("shifted.tif", HEAT, GRID @ Affine.translation(3, 0)), write("zone.tif", HEAT, crs=32634)
    wide = write("wide.tif", np.tile(HEAT, 3))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert miss(*run(*files)) < 1
    assert ".[geo]" in capsys.readouterr().err
    assert miss(*run(tir=wide), [(x + 900 * copy, *rest) for x, *rest in CARS for copy in range(3)]) < 0.7
    for tir in (shifted, other):
        with pytest.raises(UserError, match=r"grids differ.*\[geo\]"):
            run(files[0], tir)


def test_nothing_reaches_the_network(files):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return False

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        source = f"<SimpleSource><SourceFilename>/vsicurl/{url}/a.tif</SourceFilename></SimpleSource>"
        mask = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        band = f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>'
        write(
            "british.tif", HEAT, Affine(1, 0, 400_000, 0, -1, 300_000), "EPSG:27700"
        )  # its best datum shift is a grid
        for name in ("fake.tif", "rgb.tif.msk", "british.tif.ovr"):
            Path(name).write_text(f'<VRTDataset rasterXSize="900" rasterYSize="700">{mask}{band}</VRTDataset>')
        with rasterio.open(files[1], "r+") as file:
            file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=f"/vsicurl/{url}/b.tif")
        # PROJ reads its settings once a process.
        code = """if True:
            import numpy as np, pathlib, rasterio.warp
            from remotedet import UserError
            from remotedet.data.geo.header import read_geo_header
            from remotedet.data.geo.orthomosaic import Tile, open_orthomosaic
            rasterio.warp.transform("EPSG:32633", "EPSG:4326", [0], [0])
            for path in map(pathlib.Path, ("fake.tif", "rgb.tif", "tir.tif", "british.tif")):
                try:
                    with open_orthomosaic({"rgb": path}, {"rgb": read_geo_header(path)}) as scene, scene.reading(99):
                        scene.read(Tile(0, 0, 900, 700, 0.1), (90, 70))
                        print(scene.georeference.footprints(np.zeros((1, 4, 2))).centres.round(2).tolist())
                except UserError:
                    print("refused")
        """
        settings = {
            "PROJ_NETWORK": "ON",
            "PROJ_NETWORK_ENDPOINT": url,
            "PROJ_USER_WRITABLE_DIRECTORY": ".",
            "no_proxy": "*",
        }
        output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings, text=True)
        server.shutdown()
    assert output.splitlines() == ["refused"] * 3 + ["[[-2.0, 52.6]]"]
    assert requests == []


def test_a_small_geotiff_gives_what_its_png_gives(model, pair):
    rgb, tir = cv2.imread(str(pair[0]))[:80, :70], cv2.imread(str(pair[1]), cv2.IMREAD_GRAYSCALE)[:80, :70]
    (placed,) = model.predict(write("rgb.tif", rgb[..., ::-1]), write("tir.tif", tir), amp=False)
    (plain,) = model.predict(rgb, tir, amp=False)
    assert len(plain)
    np.testing.assert_allclose(placed.obb.data, plain.obb.data, atol=1e-4)
    np.testing.assert_array_equal(placed.orig_img, rgb)


def test_the_real_sample_from_the_command_line(weights, shared, capsys):
    sample = shared / "data/cameras/geotiff.tif"
    assert main(["predict", f"model={weights}", f"rgb={sample}", "conf=0.02"]) == 0
    assert "tiles: 100%" in capsys.readouterr().out
    assert len(rings()) == len(pd.read_csv(RUN / "predictions.csv")) > 0
    assert shapely.box(-79, 23.5, -76.5, 25.6).contains(shapely.multipoints(rings().mean(1)))  # Andros, Bahamas
