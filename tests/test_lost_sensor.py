import json
import runpy
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from remotedet import RemoteDet, UserError
from remotedet.data.frames import read_frame
from remotedet.data.lost_sensor import lose_dead_sensors
from remotedet.data.registration.rig import Rig
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.nn.builder import build_detector
from remotedet.nn.model_file import read_model_file
from remotedet.nn.sensor_loss import add_lone_copies


def rows(result):
    return result.obb.data.numpy()


@pytest.mark.parametrize(("kept", "lost"), [("rgb", "tir"), ("tir", "rgb")])
def test_one_sensor_finds_most_vehicles_and_val_measures_it(demo, model, kept, lost):
    scores = model.val(drop=lost, plots=False, name="dropped")
    assert 0.5 < scores.map50 < model.val(plots=False).map50  # some vehicles show in one modality only
    assert json.loads(Path("runs/val/dropped/metrics.json").read_text())["drop"] == lost
    lines = Path("runs/val/dropped/dota/Task1_car.txt").read_text().splitlines()
    scored = [float(line.split()[1]) for line in lines if line.startswith("val00000 ")]
    (alone,) = model.predict(**{kept: demo / f"data/val/{kept}/val00000.png"}, conf=0.001, classes=0)
    assert alone.obb.conf.tolist() == pytest.approx(scored, abs=1e-5)


@pytest.mark.parametrize("kept", ["rgb", "tir"])
def test_an_export_and_a_dead_cameras_black_frame_give_the_same(model, weights, pair, kept):
    sources = {modality: cv2.imread(str(file)) for modality, file in zip(("rgb", "tir"), pair, strict=True)}
    (alone,) = model.predict(**{kept: sources[kept]}, amp=False)
    (black,) = model.predict(**{key: value * (key == kept) for key, value in sources.items()}, amp=False)
    (exported,) = RemoteDet(weights.with_suffix(".onnx")).predict(**{kept: sources[kept]})
    assert len(alone.obb)
    np.testing.assert_allclose(rows(black), rows(alone), atol=1e-4)
    np.testing.assert_allclose(rows(exported), rows(alone), atol=1e-2)


@pytest.mark.parametrize("kept", ["rgb", "tir"])
def test_a_black_frame_that_needs_padding_is_absent_too(model, pair, kept):
    sources = {modality: cv2.imread(str(file))[:80] for modality, file in zip(("rgb", "tir"), pair, strict=True)}
    (alone,) = model.predict(**{kept: sources[kept]}, amp=False)
    (black,) = model.predict(**{key: value * (key == kept) for key, value in sources.items()}, amp=False)
    assert len(alone.obb)
    np.testing.assert_allclose(rows(black), rows(alone), atol=1e-4)


def test_a_dead_camera_is_found_behind_a_rig_and_a_dark_scene_is_kept():
    turn = np.vstack([cv2.getRotationMatrix2D((48, 48), 10, 1), [0, 0, 1]])
    rig = Rig.from_matrix("rig", {"rgb": (96, 96), "tir": (96, 96)}, turn)
    night = np.zeros((96, 96, 3), np.uint8)
    night[40:46, 40:46] = 9
    pixels = read_frame({"rgb": night, "tir": night[..., 0] * 0}, rig=rig).pixels
    before = pixels.copy()
    assert set(np.unique(before[..., 3])) == {0, 114}
    lose_dead_sensors(pixels)
    assert (pixels[..., 3] == 114).all()
    np.testing.assert_array_equal(pixels[..., :3], before[..., :3])


def test_a_split_with_one_modality_is_scored_as_that_sensor_alone(demo, model):
    split = {"tir": "val/tir", "labels": "val/labels"}
    Path("thermal.yaml").write_text(json.dumps({"path": str(demo / "data"), "names": ["car", "truck"], "val": split}))
    scores = model.val(data="thermal.yaml", plots=False, name="thermal")
    assert scores.map50 == pytest.approx(model.val(drop="rgb", plots=False).map50)
    assert json.loads(Path("runs/val/thermal/metrics.json").read_text())["drop"] == "rgb"
    with pytest.raises(UserError, match="drop=tir leaves nothing"):
        model.val(data="thermal.yaml", drop="tir")


@pytest.mark.parametrize("kept", [0, 1], ids=["rgb", "tir"])
def test_the_example_takes_one_sensor(model, weights, pair, kept, capsys):
    example, modality = runpy.run_path(Path(__file__).parents[1] / "examples/onnx_predict.py"), ("rgb", "tir")[kept]
    expected = model.predict(**{modality: pair[kept]}, amp=False)[0].obb.conf.tolist()
    capsys.readouterr()
    example["main"](weights.with_suffix(".onnx"), f"{modality}={pair[kept]}")
    found = sorted((float(line.split()[1]) for line in capsys.readouterr().out.splitlines()), reverse=True)
    assert found
    assert found == pytest.approx(expected, abs=0.01)


def test_any_other_model_refuses_one_sensor(tiny_run, pair):
    model = RemoteDet("cfm-lite.yaml")
    model.train(**tiny_run, modality_dropout=0)
    with pytest.raises(UserError, match="modality_dropout"):
        model.predict(rgb=pair[0])
    model.train(**tiny_run, modalities="tir", modality_dropout=1)
    assert not load_checkpoint(model.path).card.modality_dropout
    with pytest.raises(UserError, match="two modalities"):
        model.val(drop="rgb")


@pytest.mark.parametrize(("batch", "share"), [(1, 0.25), (8, 0.2), (3, 1.0)])
def test_the_asked_share_of_samples_is_copied_with_its_boxes(batch, share):
    targets = torch.cat([torch.arange(batch)[:, None], torch.rand(batch, 6)], 1)
    lone = []
    for step in range(80):
        present, extended = add_lone_copies(targets, batch, share, step)
        assert present[:batch].all()
        assert extended[:, 0].tolist() == list(range(len(present)))
        assert torch.equal(extended[batch:, 1:], targets[: len(present) - batch, 1:])
        lone += present[batch:].tolist()
    assert len(lone) == 80 * batch * share
    assert {tuple(row) for row in lone} == {(0, 1), (1, 0)}


@pytest.mark.parametrize(("name", "fusion"), [("cfm-lite.yaml", "cfm"), ("cfm-lite.yaml", "add"), ("cfm.yaml", "cfm")])
def test_a_training_copy_sees_what_prediction_sees_without_that_sensor(name, fusion):
    torch.manual_seed(0)
    architecture = read_model_file(name).architecture("n", ("rgb", "tir"), fusion, ["car"])
    detector = build_detector(replace(architecture, loses_sensors=True)).eval()
    images = torch.rand(2, 4, 64, 96)
    blanked = torch.cat([images, images])
    blanked[2, 3:] = blanked[3, :3] = 114 / 255
    with torch.no_grad():
        copies, predicted = detector(images, torch.tensor([[1.0, 1], [1, 1], [1, 0], [0, 1]])), detector(blanked)
    torch.testing.assert_close(copies, predicted)
    assert not torch.equal(predicted[0][0], predicted[0][2])
