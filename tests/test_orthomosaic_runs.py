"""Whole runs on orthomosaics: tiles, files written, and interruptions."""

import signal
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import yaml
from orthomosaics import COLOUR, GRID, HEAT, RUN, SIZE, Blobs, collection, corners, miss, rings, run, worst_miss, write
from rasterio import Affine

from remotedet import UserError
from remotedet.cli import main
from remotedet.data.geo import orthomosaic
from remotedet.engine.geo import predictor as geo_predictor

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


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
def test_default_tiles_suit_the_model(runtime, options, shape, count, geotiffs, monkeypatch):
    monkeypatch.setattr(orthomosaic, "READ_PIXELS", 200_000)
    runtime = Blobs(**runtime)
    assert miss(*run(*geotiffs, runtime, **options)) < 1
    assert [tile.shape[:2] for tile in runtime.inputs] == [shape] * count


def test_results_hold_only_a_preview(geotiffs, monkeypatch):
    monkeypatch.setattr(orthomosaic, "PREVIEW_SIDE", 450)
    (result,) = run(*geotiffs)
    assert (result.orig_shape, result.orig_img.shape) == ((700, 900), (350, 450, 3))
    small = cv2.resize(COLOUR[..., ::-1], (450, 350), interpolation=cv2.INTER_AREA)
    assert np.abs(result.orig_img - small.astype(int)).mean() < 1
    drawn = (result[:].cpu().plot(labels=False) != result.orig_img).any(2)
    assert drawn[tuple((corners().reshape(-1, 2) / 2).astype(int).T[::-1])].mean() > 0.9
    assert cv2.imread(str(RUN / "rgb.jpg")).shape == (350, 900, 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_results(number, geotiffs, monkeypatch):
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
            run(*geotiffs, runtime, tile=200, overlap=60)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (len(runtime.inputs), on_disk[-1], collection()["complete"]) == (18, 5, False)
    assert len(collection()["features"]) == len(pd.read_csv(RUN / "predictions.csv")) == 15
    assert (RUN / "rgb.jpg").is_file()


def test_a_truncated_file_keeps_what_came_before_the_damage(geotiffs):
    geotiffs[0].write_bytes(geotiffs[0].read_bytes()[:1_300_000])
    with pytest.raises(UserError, match=r"rgb\.tif.*damaged"):
        run(*geotiffs, tile=256)
    assert len(collection()["features"]) >= 10 and not collection()["complete"]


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


def test_labels_train_only_where_the_files_share_a_grid(geotiffs, capsys):
    run(*geotiffs, save_txt=True)
    labels = np.loadtxt(RUN / "labels/rgb.txt")
    assert worst_miss(labels[:, 1:].reshape(-1, 4, 2) * SIZE, corners()) < 0.7
    assert yaml.safe_load((RUN / "data.yaml").read_text())["recipe"] == {"tile": 640}
    (result,) = run(geotiffs[0], write("moved.tif", HEAT, GRID @ Affine.translation(9, 0)), save_txt=True)
    assert len(np.loadtxt(Path(result.save_dir, "labels/rgb.txt"))) == 20
    assert not Path(result.save_dir, "data.yaml").exists()
    assert "gdalwarp" in capsys.readouterr().err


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
