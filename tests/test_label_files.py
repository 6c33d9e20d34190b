import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from shapely import Polygon, box
from ultralytics.data.utils import verify_image_label

from remotedet import RemoteDet
from remotedet.data.frames import Frame
from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.engine.inference import Detections
from remotedet.engine.label_files import pull_inside
from remotedet.engine.result_files import ResultFiles
from remotedet.geometry import boxes_to_corners, corners_to_boxes
from remotedet.options import PredictOptions

BLANK = np.zeros((60, 100), np.uint8)
NAMES = ["small car", "small-car", "no", "class 2", "卡车: x"]


def blank(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_bytes(cv2.imencode(".png", BLANK)[1].tobytes())


def write(found, offset=0, **options):
    """`found` has each image's boxes and classes."""
    files = ResultFiles(NAMES, PredictOptions(save_txt=True, **options))
    frame = Frame(BLANK[..., None], offset, {modality: BLANK for modality in ("rgb", "tir") if modality in options})
    for image, (boxes, classes) in found.items():
        boxes = np.array(boxes, float).reshape(-1, 5)
        files.add(str(Path(image)), Detections(frame, boxes, np.ones(len(boxes)), np.array(classes, int), {}))
    return files.folder


def samples(data):
    spec = load_data_spec(data)
    return load_split(spec, "train", spec.modalities("train"), "tir")


def test_predictions_come_back_as_labels_and_train(model, demo, capsys):
    Path("my card").mkdir()
    for number in range(3):
        for lag, (modality, camera) in enumerate((("rgb", "W"), ("tir", "T"))):
            name = f"my card/DJI_202301011200{number}{lag}_000{number}_{camera}.png"
            shutil.copy(demo / f"data/val/{modality}/val0000{number}.png", name)
    blank("my card/DJI_20230101130000_0009_W.png")
    results = model.predict("my card", "my card", save_txt=True, save_dota=True)
    run = Path(results[0].save_dir).rename("moved")
    capsys.readouterr()
    for data in ("data.yaml", "data-dota.yaml"):
        for result, sample in zip(results, samples(run / data), strict=True):
            assert sample.files["rgb"].samefile(result.path) and len(sample.labels)
            assert sample.labels.classes.tolist() == result.obb.cls.tolist()
            for label, corners in zip(sample.labels.corners, result.obb.xyxyxyxy.numpy(), strict=True):
                seen = Polygon(corners) & box(0, 0, *sample.size)
                assert (Polygon(label) ^ seen).area < (0.01 if seen.equals(Polygon(corners)) else 0.3) * seen.area
    assert not capsys.readouterr().err and {file.name[:6] for file in (run / "dota").iterdir()} == {"Task1_"}
    again = RemoteDet(model.path)
    again.train(data=run / "data.yaml", epochs=1, batch=3, imgsz=64, plots=False, workers=0)
    assert again.path != model.path and again.names == model.names


def test_odd_class_names_empty_images_and_boxes_past_the_edge():
    blank("in/a.png", "in/b.png")
    boxes = [[50, 30, 20, 10, 0.3], [0, 30, 30, 10, 0], [99, 59, 20, 10, 1], [50, 30, 400, 300, 0.5], [50, 1, 20, 8, 0]]
    outside = [-30, 30, 20, 10, 0.2]
    run = write({"in/a.png": ([*boxes, outside], [0, 1, 2, 3, 4, 0]), "in/b.png": ([], [])}, tir="in", save_dota=True)
    assert (run / "labels/b.txt").read_text() == (run / "labelTxt/b.txt").read_text() == ""
    assert {len(row.split()) for row in (run / "labelTxt/a.txt").read_text("utf-8").splitlines()} == {10}
    for data in ("data.yaml", "data-dota.yaml"):
        first, second = samples(run / data)
        assert load_data_spec(run / data).names == tuple(NAMES)
        assert first.labels.classes.tolist() == [0, 1, 2, 3, 4] and not len(second.labels)
        expected = [boxes[0], [7.5, 30, 15, 10, 0]]
        np.testing.assert_allclose(corners_to_boxes(first.labels.corners[:2]), expected, atol=0.01)
    values = np.loadtxt(run / "labels/a.txt")[:, 1:]
    assert values.min() == 0 and values.max() == 1
    _, rows, *_, message = verify_image_label(("in/a.png", str(run / "labels/a.txt"), "", False, 5, 0, 0, False))
    assert len(rows) == 5 and not message


def test_a_box_that_the_edge_cuts_keeps_its_angle():
    boxes = np.array([[x, 50, 40, 16, angle] for x in (4, 9, 14) for angle in np.linspace(-1.5, 1.5, 21)])
    corners = pull_inside(boxes_to_corners(boxes), (100, 100))
    assert corners.min() == 0
    np.testing.assert_allclose(np.sin(2 * (corners_to_boxes(corners)[:, 4] - boxes[:, 4])), 0, atol=1e-6)


@pytest.mark.parametrize("links", [True, False])
def test_images_that_share_a_stem_keep_their_own_labels(links, monkeypatch):
    images = ["in/a/x.png", "in/b/X.png", "in/c/classes.png", "in/c/x-2.png", "in/c/x.png"]
    for index, image in enumerate(images):
        blank(image)
        cv2.imwrite(image, BLANK + index)
    if not links:
        monkeypatch.setattr(Path, "symlink_to", lambda *_: Path("nowhere").stat())
    run = write({image: ([50, 30, 20, 10, 0], [index]) for index, image in enumerate(images)}, rgb="in/*/*")
    found = {
        sample.name: (cv2.imread(str(sample.files["rgb"])).max(), *sample.labels.classes)
        for sample in samples(run / "data.yaml")
    }
    assert found == {"x": (0, 0), "X-3": (1, 1), "classes-2": (2, 2), "x-2": (3, 3), "x-4": (4, 4)}
    assert {file.stem for file in run.glob("*.jpg")} == set(found)


def test_two_files_of_unrelated_names_and_the_runs_settings_carry_over():
    blank("day.png", "heat.png")
    run = write({"day.png": ([50, 30, 20, 10, 0], [1])}, 5, rgb="day.png", tir="heat.png", align="resize", tile=64)
    (sample,), spec = samples(run / "data.yaml"), load_data_spec(run / "data.yaml")
    assert sample.files["tir"].samefile("heat.png") and len(sample.labels) == 1
    assert (spec.border, spec.recipe, spec.rig.content()["resize"]) == (5, {"tile": 64}, True)


def test_arrays_get_labels_and_no_data_yaml():
    run = write({"image0": ([50, 30, 20, 12, 0], [1])}, tir=BLANK)
    assert np.loadtxt(run / "labels/image0.txt").tolist() == [1, 0.4, 0.4, 0.6, 0.4, 0.6, 0.6, 0.4, 0.6]
    assert not (run / "data.yaml").exists()
