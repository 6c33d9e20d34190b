import csv
import gc
import os
import shutil
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from ultralytics.engine.results import Results

from remotedet import RemoteDet, UserError
from remotedet.cli import main
from remotedet.engine.checkpoint import load_checkpoint, save_checkpoint


@pytest.fixture
def arrays(pair):
    return cv2.imread(str(pair[0])), cv2.imread(str(pair[1]), cv2.IMREAD_GRAYSCALE)


def boxes(model, rgb, tir, **options):
    (result,) = model.predict(rgb, tir, amp=False, **options)
    assert len(result.obb)
    return result.obb.data.numpy()


def copy_pairs(pair, rgb_names, tir_names):
    for source, folder, names in zip(pair, ("rgb", "tir"), (rgb_names, tir_names), strict=True):
        Path(folder).mkdir(exist_ok=True)
        for name in names:
            shutil.copy(source, Path(folder, name))


def test_files_and_arrays_give_the_same_results_and_write_nothing(model, pair, arrays):
    (result,) = model.predict(*pair)
    assert isinstance(result, Results)
    assert (result.path, result.names) == (str(pair[0]), {0: "car", 1: "truck"})
    assert result.plot().shape == arrays[0].shape
    np.testing.assert_array_equal(boxes(model, *pair), boxes(model, *arrays))
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("conversion", [cv2.COLOR_GRAY2BGR, cv2.COLOR_GRAY2BGRA])
def test_thermal_with_more_channels_gives_the_same_detections(model, pair, arrays, conversion):
    cv2.imwrite("thermal.png", cv2.cvtColor(arrays[1], conversion))
    np.testing.assert_array_equal(boxes(model, pair[0], "thermal.png"), boxes(model, *pair))


def test_a_16_bit_copy_gives_the_same_detections(model, arrays):
    rgb, tir = arrays
    np.testing.assert_allclose(boxes(model, rgb, tir.astype(np.uint16) * 4 + 7000), boxes(model, rgb, tir), atol=0.1)


def test_coordinates_are_the_files_own_pixels(model, arrays):
    doubled = boxes(model, *(image.repeat(2, 0).repeat(2, 1) for image in arrays))
    np.testing.assert_allclose(doubled, boxes(model, *arrays) * [2, 2, 2, 2, 1, 1, 1], atol=1e-3)


def test_a_bordered_pair_and_its_crop_give_the_same_boxes(weights, arrays):
    save_checkpoint(replace(load_checkpoint(weights), border=100), Path("bordered.pt"))
    model, crops = RemoteDet("bordered.pt"), [cv2.resize(image, (640, 512)) for image in arrays]
    framed = [cv2.copyMakeBorder(image, *[100] * 4, cv2.BORDER_CONSTANT, value=(255,) * 3) for image in crops]
    np.testing.assert_allclose(boxes(model, *framed) - [100, 100, 0, 0, 0, 0, 0], boxes(model, *crops), atol=1e-3)


@pytest.mark.parametrize("count", [5, 16])
def test_a_batch_of_mixed_sizes_equals_one_at_a_time(model, arrays, count):
    cuts = [np.s_[: 96 - 20 * (index % 3), : 96 - 37 * (index % 2)] for index in range(count)]
    rgb, tir = ([image[cut] for cut in cuts] for image in arrays)
    together, apart = (model.predict(rgb, tir, batch=batch, amp=False, conf=0.05) for batch in (count, 1))
    assert sum(len(result.obb) for result in apart) >= count
    for one, other in zip(together, apart, strict=True):
        torch.testing.assert_close(one.obb.data, other.obb.data, rtol=0, atol=2e-3)


def test_the_table_follows_the_stated_conventions(model, demo):
    table = pd.read_csv(demo / "predict/predictions.csv")
    assert ",".join(table.columns) == "image,class,confidence,cx,cy,w,h,angle_deg,x1,y1,x2,y2,x3,y3,x4,y4"
    assert ((table.w >= table.h) & (table.angle_deg >= -90) & (table.angle_deg < 90) & (table.confidence >= 0.25)).all()
    for row, corners in zip(table.itertuples(), table.loc[:, "x1":].to_numpy().reshape(-1, 4, 2), strict=True):
        expected = cv2.boxPoints(((row.cx, row.cy), (row.w, row.h), row.angle_deg))
        assert np.linalg.norm(corners[:, None] - expected, axis=2).min(0).max() < 0.01
        assert cv2.contourArea(corners.astype(np.float32), oriented=True) > 0  # clockwise, with y down


def test_files_with_no_partner_or_damaged_are_named_and_the_rest_goes_on(weights, pair, capsys):
    copy_pairs(pair, ["a.png", "b.png", "c.png", "d.png"], ["a.png", "c.png", "d.png"])
    Path("tir/d.png").write_bytes(pair[1].read_bytes()[:500])
    assert main(["predict", f"model={weights}", "rgb=rgb", "tir=tir/*.png", "save_dota=True"]) == 0
    warnings, run = capsys.readouterr().err, Path("runs/predict/predict")
    assert "b.png" in warnings
    assert "d.png" in warnings
    assert set(pd.read_csv(run / "predictions.csv").image) == {str(Path("rgb", name)) for name in ("a.png", "c.png")}
    assert {line.split()[0] for file in run.glob("dota/*") for line in file.read_text().splitlines()} == {"a", "c"}
    height, width, _ = cv2.imread(str(run / "a.jpg")).shape
    assert width == 2 * height


def test_streaming_holds_no_earlier_result(model, pair):
    copy_pairs(pair, *[[f"{index}.png" for index in range(6)]] * 2)
    stream = model.predict("rgb", "tir", stream=True)
    pictures = [weakref.ref(next(stream).orig_img) for _ in range(5)]
    gc.collect()
    assert [picture() is None for picture in pictures] == [True] * 4 + [False]
    assert len(list(stream)) == 1


def test_names_stay_text(weights, pair):
    checkpoint = load_checkpoint(weights)
    renamed = replace(checkpoint.architecture, names=("=1+1", '../a,"b"'))
    save_checkpoint(replace(checkpoint, architecture=renamed), Path("named.pt"))
    shutil.copy(pair[0], "=sum 汽车.png")
    RemoteDet("named.pt").predict("=sum 汽车.png", pair[1], conf=0.001, save_dota=True)
    with Path("runs/predict/predict/predictions.csv").open(encoding="utf-8") as file:
        cells = {(row["image"], row["class"]) for row in csv.DictReader(file)}
    assert cells <= {("./=sum 汽车.png", "'=1+1"), ("./=sum 汽车.png", '../a,"b"')}
    lines = [
        line for file in Path("runs/predict/predict/dota").iterdir() for line in file.read_text("utf-8").splitlines()
    ]
    assert {len(line.split()) for line in lines} == {10}


def test_filters_apply(model, arrays):
    assert len(boxes(model, *arrays, conf=0, max_det=7)) == 7
    assert set(boxes(model, *arrays, conf=0, classes=[1])[:, 6]) == {1}


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_pair_gives_finite_boxes(model, level):
    blank = np.full((96, 96, 3), level, np.uint8)
    assert np.isfinite(boxes(model, blank, blank, conf=0)).all()


def test_a_pair_with_no_detection_still_gets_its_files(model, pair):
    (result,) = model.predict(*pair, conf=1, save_dota=True)
    assert result.obb.data.shape == (0, 7)
    assert pd.read_csv("runs/predict/predict/predictions.csv").empty
    assert Path("runs/predict/predict/val00000.jpg").is_file()


def test_input_that_would_be_misread_is_refused(model, arrays):
    rgb, tir = arrays
    for sources, cause in [
        ((None, None), "needs rgb= and tir="),
        ((rgb, tir[:50]), "remotedet align"),
        ((rgb, cv2.applyColorMap(tir, cv2.COLORMAP_SPRING)), "colour"),
        ((rgb.astype(np.float32), tir), "float32"),
    ]:
        with pytest.raises(UserError, match=cause):
            model.predict(*sources, name="refused")
    assert not Path("runs").exists()


def test_the_portable_scan_gives_the_same_detections(model, arrays):
    np.testing.assert_allclose(boxes(model, *arrays, scan="torch"), boxes(model, *arrays), atol=1e-3)


def test_it_runs_with_no_compiler_and_with_broken_gpu_packages(model, weights, pair):
    Path("mamba_ssm.py").write_text("raise RuntimeError('built for another CUDA')")
    code = "import sys; sys.modules['triton'] = None; from remotedet.cli import main; sys.exit(main())"
    arguments = ["predict", f"model={weights}", f"rgb={pair[0]}", f"tir={pair[1]}", "amp=False"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, env=os.environ | {"PATH": ""})
    table = pd.read_csv("runs/predict/predict/predictions.csv")
    np.testing.assert_allclose(table.loc[:, "cx":"h"], boxes(model, *pair)[:, :4], atol=2e-3)
