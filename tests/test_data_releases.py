"""The shipped data YAML, on synthetic copies of each release's layout."""

import cv2
import numpy as np
import pytest

from remotedet.data.spec import load_data_spec
from remotedet.data.split_files import has_labels
from remotedet.data.splits import load_split, load_unlabelled
from remotedet.data.tiling import Tiling, choose_tiling, stored_tiling
from remotedet.errors import UserError
from remotedet.geometry import corners_to_boxes

IMAGE = cv2.imencode(".png", np.zeros((100, 200), np.uint8))[1].tobytes()
SHIP = (
    "<HRSC_Object><Class_ID>100000013</Class_ID><difficult>1</difficult><mbox_cx>90</mbox_cx><mbox_cy>50</mbox_cy>"
    "<mbox_w>60</mbox_w><mbox_h>10</mbox_h><mbox_ang>0.5</mbox_ang></HRSC_Object>"
)
VEHICLE = "40 20 0 {} 1 0 20 60 60 20 10 10 30 30\n"


@pytest.fixture
def unpack(tmp_path):
    def unpack(files):
        root = tmp_path / "data [1]"
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return unpack


def hrsc(objects):
    return f"<HRSC_Image>\n<HRSC_Objects>\n{objects}\n</HRSC_Objects></HRSC_Image>"


@pytest.mark.parametrize(
    ("data", "images", "labels"),
    [
        ("dota1.yaml", "images", "labelTxt"),
        ("dota1.yaml", "images/images", "labelTxt-v1.0"),
        ("dota1.yaml", "images/part1/images", "labelTxt-v1.0/labelTxt"),
        ("dota1.5.yaml", "part1/images", "labelTxt-v1.5/DOTA-v1.5_train"),
    ],
)
def test_dota(unpack, data, images, labels):
    files = {f"{split}/{images}/P0001.png": IMAGE for split in ("train", "test")}
    files |= {"train/images/part1.zip": "", f"train/{labels}/P0001.txt": "0 0 9 0 9 5 0 5 harbor 0"}
    spec = load_data_spec(data, unpack(files))
    (sample,) = load_split(spec, "train", ["rgb"], "rgb")
    assert spec.names[sample.labels.classes[0]] == "harbor"
    assert len(spec.names) == {"dota1.yaml": 15, "dota1.5.yaml": 16}[data]
    assert choose_tiling(stored_tiling(spec.recipe)) == Tiling(1024, 200, (0.5, 1, 1.5))
    assert not has_labels(spec, "test")
    assert list(load_unlabelled(spec, "test", ["rgb"])) == ["P0001"]
    with pytest.raises(UserError, match="Get the data set from"):
        load_unlabelled(spec, "val", ["rgb"])


def test_an_ultralytics_test_split_may_lack_labels(unpack):
    root = unpack({"d.yaml": "names: [a]\ntest: images/test", "images/test/a.png": IMAGE})
    assert not has_labels(load_data_spec(root / "d.yaml"), "test")
    unpack({"labels/test/a.txt": ""})
    assert has_labels(load_data_spec(root / "d.yaml"), "test")


def test_hrsc(unpack):
    files = {f"FullDataSet/AllImages/{name}.bmp": IMAGE for name in "123"} | {"ImageSets/train.txt": "1\r\n2\r\n"}
    root = unpack(files | {"FullDataSet/Annotations/1.xml": hrsc(SHIP), "FullDataSet/Annotations/2.xml": hrsc("")})
    spec = load_data_spec("hrsc2016.yaml", root)
    ship, empty = (sample.labels for sample in load_split(spec, "train", ["rgb"], "rgb"))
    np.testing.assert_allclose(corners_to_boxes(ship.corners), [[90, 50, 60, 10, 0.5]])
    assert (ship.difficult.tolist(), len(empty), spec.recipe) == ([True], 0, {"imgsz": (800, 800), "flipud": 0.5})

    unpack({"own.yaml": spec.file.read_text().replace("[ship]", "[ship, carrier]\naliases: {100000013: carrier}")})
    assert load_split(load_data_spec(root / "own.yaml", root), "train", ["rgb"], "rgb")[0].labels.classes.tolist() == [
        1
    ]
    unpack({"FullDataSet/Annotations/2.xml": hrsc(SHIP.replace("0.5", "45"))})
    with pytest.raises(UserError, match=r"2\.xml, line 3: the angle 45 looks like degrees"):
        load_split(spec, "train", ["rgb"], "rgb")


@pytest.mark.parametrize("modalities", [("rgb", "tir"), ("rgb",), ("tir",)])
def test_vedai(unpack, modalities):
    files = {f"Vehicules512/0000000{number}_{band}.png": IMAGE for number in "12" for band in ("co", "ir")}
    rows = "".join(map(VEHICLE.format, (1, 11, 23, 7)))
    root = unpack(files | {"Annotations512/fold01.txt": "00000001\n", "Annotations512/00000001.txt": rows})
    spec = load_data_spec("vedai.yaml", root)
    (sample,) = load_split(spec, "train", modalities, "tir")
    assert [file.stem[-2:] for file in sample.files.values()] == [{"rgb": "co", "tir": "ir"}[key] for key in modalities]
    assert [spec.names[number] for number in sample.labels.classes] == ["car", "pickup", "boat", "other"]
    assert sample.labels.corners[0].tolist() == [[20, 10], [60, 10], [60, 30], [20, 30]]
    for row, message in ((VEHICLE.format(99), "unknown class '99'"), ("1 " + VEHICLE.format(1), "has 15")):
        unpack({"Annotations512/00000001.txt": row})
        with pytest.raises(UserError, match=f"line 1: .*{message}"):
            load_split(spec, "train", modalities, "tir")


def test_the_real_hrsc_box_points_at_its_bow(shared, unpack):
    root = unpack({"d.yaml": "format: hrsc\nnames: [ship]\nval: {rgb: AllImages, labels: Annotations}"})
    (sample,) = load_split(load_data_spec(root / "d.yaml", shared / "data/hrsc2016"), "val", ["rgb"], "rgb")
    assert np.hypot(*(sample.labels.corners[0, [0, 3]].mean(0) - (344, 55))) < 10  # header_x and header_y


def test_the_real_vedai_boxes_lie_around_their_stated_centres(shared, unpack):
    folder = shared / "data/vedai"
    root = unpack({"d.yaml": load_data_spec("vedai.yaml").file.read_text().replace("list: Anno", "}\n# ")})
    samples = load_split(load_data_spec(root / "d.yaml", folder), "val", ["rgb", "tir"], "tir")
    stated = np.concatenate([np.loadtxt(file, ndmin=2)[:, :2] for file in sorted(folder.glob("Annotations512/*"))])
    np.testing.assert_allclose(np.concatenate([sample.labels.corners.mean(1) for sample in samples]), stated, atol=3)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        *(
            (f"{name}: 1", f"cannot set '{name}'")
            for name in ("project", "name", "device", "pretrained", "resume", "data", "path")
        ),
        ("tiles: 512", "Did you mean 'tile'"),
        ("overlap: 0.2", "pixels"),
    ],
)
def test_what_a_recipe_may_not_say(unpack, entry, message):
    root = unpack({"d.yaml": f"names: [a]\ntrain: {{rgb: a}}\nrecipe:\n  {entry}"})
    with pytest.raises(UserError, match=f"line 4: .*{message}"):
        load_data_spec(root / "d.yaml")
