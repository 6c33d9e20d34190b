import json
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
import yaml

from remotedet.data.synthetic import draw_dataset, draw_pair, place_vehicles
from remotedet.errors import UserError
from remotedet.geometry import corners_to_boxes


def read_labels(path, size=128):
    rows = np.loadtxt(path)
    return rows[:, 0], rows[:, 1:].reshape(-1, 4, 2) * size


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return draw_dataset(tmp_path_factory.mktemp("synthetic"), train=80, val=4).parent


@pytest.fixture(scope="module")
def visibility(folder):
    return json.loads((folder / "visibility.json").read_text())


def test_layout(folder, visibility):
    description = yaml.safe_load((folder / "data.yaml").read_text())
    assert description["names"] == ["car", "truck"]
    for split, count in (("train", 80), ("val", 4)):
        assert len(visibility[split]) == count
        for part in ("rgb", "tir", "labels"):
            assert sorted(path.stem for path in (folder / description[split][part]).iterdir()) == [*visibility[split]]
    for part, shape in (("rgb", (128, 128, 3)), ("tir", (128, 128))):
        image = cv2.imread(str(next((folder / "val" / part).iterdir())), cv2.IMREAD_UNCHANGED)
        assert (image.shape, image.dtype) == (shape, np.uint8)


@pytest.mark.parametrize("size", [32, 64, 128, 200])
def test_vehicles_are_apart_and_inside_the_frame(tmp_path, size):
    draw_dataset(tmp_path, train=20, val=0, size=size)
    for path in (tmp_path / "train" / "labels").iterdir():
        corners = read_labels(path, size)[1]
        polygons = shapely.polygons(corners)
        assert 3 <= len(corners) <= 6
        assert 0 < corners.min() < corners.max() < size
        assert shapely.intersects(polygons[:, None], polygons).sum() == len(corners)


def test_sizes_angles_and_shares(folder, visibility):
    labels = [read_labels(path) for path in (folder / "train" / "labels").iterdir()]
    classes, corners = map(np.concatenate, zip(*labels, strict=True))
    boxes = corners_to_boxes(corners)
    for index, sides in enumerate([(22, 11), (38, 14)]):
        np.testing.assert_allclose(boxes[classes == index, 2:4].mean(axis=0), sides, rtol=0.05)
    assert np.histogram(boxes[:, 4], 6, (-np.pi / 2, np.pi / 2))[0].min() > len(boxes) / 10
    counts = Counter(kind for kinds in visibility["train"].values() for kind in kinds)
    np.testing.assert_allclose([counts[kind] / len(boxes) for kind in ("both", "rgb", "tir")], [0.5, 0.25, 0.25], 0.25)


def test_visibility_follows_the_label_rows_and_every_frame_has_something_warm(folder, visibility):
    for stem, kinds in visibility["train"].items():
        thermal = cv2.imread(str(folder / "train" / "tir" / f"{stem}.png"), cv2.IMREAD_UNCHANGED)
        x, y = read_labels(folder / "train" / "labels" / f"{stem}.txt")[1].mean(axis=1).astype(int).T
        assert (thermal[y, x] > 120).tolist() == [kind != "rgb" for kind in kinds]
        assert np.percentile(thermal, 99) > 140


@pytest.mark.parametrize("night", [False, True])
@pytest.mark.parametrize(("kind", "shown", "hidden"), [("rgb", 0, 1), ("tir", 1, 0)])
def test_a_vehicle_sits_on_its_label_in_one_modality_and_leaves_no_trace_in_the_other(night, kind, shown, hidden):
    vehicle = replace(place_vehicles(np.random.default_rng(0), 128)[0], visibility=kind)
    x, y, length, width, angle = vehicle.box
    turned = replace(vehicle, box=(x, y, length, width, angle + np.pi / 2))
    first, second = (draw_pair(np.random.default_rng(1), [each], 128, night) for each in (vehicle, turned))
    np.testing.assert_array_equal(first[hidden], second[hidden])
    rows, columns = np.nonzero(np.atleast_3d(first[shown] != second[shown]).any(axis=2))
    np.testing.assert_allclose([columns.mean() + 0.5, rows.mean() + 0.5], [x, y], atol=0.3)


def test_the_seed_alone_decides_a_pair(tmp_path):
    for name, train, seed in (("few", 2, 0), ("more", 3, 0), ("other", 2, 1)):
        draw_dataset(tmp_path / name, train, val=2, seed=seed)
    few, more, other = (contents(tmp_path / name) for name in ("few", "more", "other"))
    images = [path for path in few if path.suffix == ".png"]
    assert all(few[path] == more[path] != other[path] for path in images)
    assert len({few[path] for path in images}) == 8


def test_a_frame_too_small_for_vehicles_is_refused(tmp_path):
    with pytest.raises(UserError, match="at least 32"):
        draw_dataset(tmp_path, train=1, val=1, size=16)
