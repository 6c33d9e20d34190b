"""Where the boxes of an orthomosaic land: georeferencing, alignment and GeoJSON."""

import pickle
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from orthomosaics import (
    COLOUR,
    GRID,
    HEAT,
    MERCATOR,
    RUN,
    SIZE,
    UTM,
    Blobs,
    apply,
    collection,
    corners,
    degrees_to_mercator,
    draw,
    miss,
    rings,
    run,
    utm_to_degrees,
    worst_miss,
    write,
)
from rasterio import Affine

from remotedet import UserError
from remotedet.data.geo.header import read_geo_header
from remotedet.data.registration.rig import Rig

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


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


def test_a_false_overlap_and_none_are_refused():
    rgb = write("rgb.tif", COLOUR)
    corner_to_corner = GRID @ Affine.translation(1200, 500) @ Affine.rotation(45)
    for grid, crs in [(GRID @ Affine.translation(900, 0), UTM), (GRID, "EPSG:32634"), (corner_to_corner, UTM)]:
        with pytest.raises(UserError, match="do not overlap"):
            run(rgb, write("tir.tif", HEAT, grid, crs))
    assert not Path("runs").exists()


@pytest.mark.parametrize("bare", ["rgb.tif", "rgb.png", "tir.tif"])
def test_a_partner_with_no_georeferencing_shares_the_grid_or_needs_align(bare, geotiffs):
    def save(pixels):
        assert cv2.imwrite(bare, np.atleast_3d(pixels)[..., ::-1])
        return (bare, geotiffs[1]) if "rgb" in bare else (geotiffs[0], bare)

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
def test_other_ways_to_state_the_grid_agree(kind, geotiffs):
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
        == (run(tir=geotiffs[1])[0].to_geojson()["features"][0]["geometry"])
    )


def test_a_site_grid_aligns_but_gives_no_geojson(capsys):
    tir = write("tir.tif", HEAT[40:], GRID @ Affine.translation(0, 40), None)
    assert miss(*run(write("rgb.tif", COLOUR, crs=None), tir)) < 0.7
    assert "no GeoJSON" in capsys.readouterr().err
    assert not (RUN / "predictions.geojson").exists()
