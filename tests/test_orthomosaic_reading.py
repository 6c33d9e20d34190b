"""How GeoTIFFs are read: no-data, bands and levels, refusals, and what is left untouched."""

import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from orthomosaics import (
    CARS,
    COLOUR,
    GRID,
    HEAT,
    SIZE,
    Blobs,
    corners,
    draw,
    miss,
    run,
    seen_by_network,
    write,
)
from rasterio import Affine
from rasterio.control import GroundControlPoint

from remotedet import UserError
from remotedet.data.geo import orthomosaic, raster
from remotedet.data.geo.header import read_geo_header
from remotedet.data.letterbox import PAD_VALUE

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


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


def test_files_that_would_be_misread_are_refused(geotiffs, monkeypatch):
    points = [GroundControlPoint(row, column, column, -row) for row, column in ((0, 0), (0, 9), (9, 0))]
    for sources, cause in [
        ((write("raw.tif", HEAT.astype(np.float32)), geotiffs[1]), "swapped"),
        ((geotiffs[0], write("bands.tif", np.dstack([HEAT] * 5).astype(np.uint16))), "5 bands"),
        ((geotiffs[0], write("pinned.tif", HEAT, None, gcps=points)), "gdalwarp"),
    ]:
        with pytest.raises(UserError, match=cause):
            run(*sources)
    monkeypatch.setattr(raster, "MAX_BLOCK_BYTES", 2**20)
    with pytest.raises(UserError, match="TILED=YES"):
        run(tir=write("strip.tif", HEAT.astype(np.float32), blockysize=700, compress="lzw"))
    assert not Path("runs").exists()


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


def test_without_rasterio_one_grid_still_works_and_two_are_refused(geotiffs, monkeypatch, capsys):
    shifted, other = write("shifted.tif", HEAT, GRID @ Affine.translation(3, 0)), write("zone.tif", HEAT, crs=32634)
    wide = write("wide.tif", np.tile(HEAT, 3))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert miss(*run(*geotiffs)) < 1
    assert ".[geo]" in capsys.readouterr().err
    assert miss(*run(tir=wide), [(x + 900 * copy, *rest) for x, *rest in CARS for copy in range(3)]) < 0.7
    for tir in (shifted, other):
        with pytest.raises(UserError, match=r"grids differ.*\[geo\]"):
            run(geotiffs[0], tir)


def test_nothing_reaches_the_network(geotiffs):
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
        with rasterio.open(geotiffs[1], "r+") as file:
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
