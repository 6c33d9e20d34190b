import cv2
import numpy as np
import pytest

from remotedet.data.spec import load_data_spec
from remotedet.data.splits import label_set, load_split
from remotedet.errors import UserError
from remotedet.geometry import polygon_iou

BOTH = ("rgb", "tir")
IMAGE = cv2.imencode(".png", np.zeros((100, 200), np.uint8))[1].tobytes()
BOX = [[20, 10], [60, 10], [60, 30], [20, 30]]
YOLO = "0 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3\n"
DOTA = "20 10 60 10 60 30 20 30 car 0\n"
BNDBOX = "<bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>30</ymax></bndbox>"
POLYGON = "<polygon>" + "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(BOX, 1)) + "</polygon>"
SPLIT = "train: {rgb: rgb, tir: tir, labels: labels}"


def xml(*objects, head=""):
    rows = [f"<object><name>{name}</name>{shape}</object>" for name, shape in objects]
    return "\n".join([f"<annotation>{head}", *rows, "</annotation>"])


def robndbox(angle):
    return f"<robndbox><cx>40</cx><cy>20</cy><w>20</w><h>40</h><angle>{angle}</angle></robndbox>"


def pairs(*names):
    return {f"{modality}/{name}.png": IMAGE for name in names for modality in BOTH}


@pytest.fixture
def load(tmp_path):
    def load(files, settings=SPLIT, modalities=BOTH, gt="tir"):
        for name, content in {**files, "data.yaml": f"names: [car, truck]\n{settings}\n"}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_split(load_data_spec(tmp_path / "data.yaml"), "train", modalities, gt)

    return load


@pytest.fixture
def read(load):
    def read(label_format, text, settings=""):
        files = {**pairs("a"), "labels/a.xml" if label_format == "voc" else "labels/a.txt": text}
        return load(files, f"format: {label_format}\n{SPLIT}\n{settings}")[0].labels

    return read


@pytest.mark.parametrize(
    ("label_format", "text"),
    [
        ("yolo", YOLO),
        ("yolo", "0 0.2 0.2 0.2 0.2"),
        ("yolo", "0.0 2e-1 .2 0.2 0.2"),
        ("dota", DOTA),
        ("dota", "imagesource:GoogleEarth\ngsd:null\n" + DOTA),
        ("dota", "20 10 20 30 60 30 60 10 CAR"),
        ("dota", "20 10 60 30 60 10 20 30 car 0"),
        ("voc", xml(("car", POLYGON), head="<filename>other.jpg</filename>")),
        ("voc", xml((" Car ", BNDBOX))),
        ("voc", xml(("car", BNDBOX.replace("60", "99") + POLYGON))),
        ("voc", xml(("car", robndbox(np.pi / 2)))),
    ],
)
@pytest.mark.parametrize(
    "resave",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), lambda text: text.replace(" ", " \t ")],
    ids=["clean", "windows", "spaces"],
)
def test_every_spelling_gives_the_same_box(read, label_format, text, resave):
    labels = read(label_format, resave(text))
    assert (labels.corners.dtype, labels.classes.dtype, labels.difficult.dtype) == (np.float64, np.int64, bool)
    assert labels.classes.tolist() == [0] and labels.difficult.tolist() == [False]
    (corners,) = labels.corners.round(6).tolist()
    start = corners.index(BOX[0])
    assert corners[start:] + corners[:start] == BOX


def test_angles_run_clockwise(read):
    cvat = "<attributes><attribute><name>rotation</name><value>120.0</value></attribute></attributes>"
    first, second = read("voc", xml(("car", robndbox(np.pi / 6)), ("car", BNDBOX + cvat))).corners
    assert first[1] - first[0] == pytest.approx([20 * np.cos(np.pi / 6), 10])
    assert polygon_iou(first[None], second[None]) == pytest.approx(1)


def test_dronevehicle_spellings(tmp_path, capsys):
    names = ["car", "feright car", "feright_car", "feright", "truvk", "truck", "bus", "van", "*", "*"]
    label = xml(*[(name, POLYGON) for name in names])
    for name, content in {"valimg/1.png": IMAGE, "valimgr/1.png": IMAGE, "vallabelr/1.xml": label.encode()}.items():
        (tmp_path / "val" / name).parent.mkdir(parents=True)
        (tmp_path / "val" / name).write_bytes(content)
    (sample,) = load_split(load_data_spec("dronevehicle.yaml", tmp_path), "val", BOTH, "tir")
    assert sample.labels.classes.tolist() == [0, 2, 2, 2, 1, 1, 3, 4]
    assert "(car 1, truck 2, freight_car 3, bus 1, van 1); ignored '*' 2" in capsys.readouterr().out


def test_a_point_takes_no_other_box(read, capsys):
    point, line = "<point><x>5</x><y>5</y></point>", BNDBOX.replace("60", "20")
    labels = read("voc", xml(("car", POLYGON), ("truck", point), ("car", BNDBOX), ("truck", line)))
    assert labels.classes.tolist() == [0, 0]
    assert "skipped 1 marked by a point, 1 with no area" in capsys.readouterr().out


def test_outside_corners_and_free_quadrilaterals_are_kept_as_given(read):
    labels = read("yolo", "1 0.9 -0.02 1.08 0.1 1.0 0.5 0.8 0.3\n" + YOLO, "border: 20")
    assert labels.corners == pytest.approx(np.array([[[180, -2], [216, 10], [200, 50], [160, 30]], BOX]))


def test_difficult_objects(read):
    rows = "".join(DOTA.replace("car 0", f"car {level}") for level in range(3))
    assert read("dota", rows).difficult.tolist() == [False, True, True]
    assert read("voc", xml(("car", "<difficult>1</difficult>" + BNDBOX))).difficult.tolist() == [True]


def test_accents_match_however_they_are_encoded(read):
    labels = read("dota", DOTA.replace("car", "Ve\u0301hicule lourd"), "aliases: {v\u00e9hicule lourd: truck}")
    assert labels.classes.tolist() == [1]


def test_yolo_ids_can_be_merged_or_ignored(read):
    assert read("yolo", f"5{YOLO[1:]}7{YOLO[1:]}", "aliases: {5: truck}\nignore: [7]").classes.tolist() == [1]


@pytest.mark.parametrize(
    ("label_format", "text", "message"),
    [
        ("yolo", f"{YOLO}0 20 10 60 10 60 30 20 30", "looks like pixels"),
        ("yolo", f"{YOLO}0 nan 0.2 0.2 0.2", "not a finite number"),
        ("yolo", f"{YOLO}2 0.2 0.2 0.2 0.2", "class id 2"),
        ("yolo", f"{YOLO}-1 0.2 0.2 0.2 0.2", "class id -1"),
        ("yolo", f"{YOLO}0.5 0.2 0.2 0.2 0.2", "class id 0.5"),
        ("yolo", f"{YOLO}0 0.2 0.2 0.2", "this one has 4"),
        ("yolo", f"{YOLO}0 0.2 0.2 0.2 0.2 0.9", "this one has 6"),
        ("yolo", f"{YOLO}0 0,2 0,2 0,2 0,2", "'0,2' is not a number"),
        ("yolo", f"{YOLO}0 0.2 0.2 -0.2 0.2", "negative"),
        ("dota", DOTA + DOTA.replace("car", "truk"), "unknown class 'truk'. Did you mean 'truck'"),
        ("dota", DOTA + DOTA.replace("60", "inf"), "not a finite number"),
        ("dota", DOTA + "20 10 60 10 car 0", "this one has 6"),
        ("voc", xml(("bus", BNDBOX)), "unknown class 'bus'"),
        ("voc", xml(("", BNDBOX)), "no <name>"),
        ("voc", xml(("car", POLYGON.replace("y4", "z4"))), "no <y4>"),
        ("voc", xml(("car", robndbox(45))), "looks like degrees"),
        ("voc", xml(("car", "<bndbox>")), "not valid XML"),
    ],
)
def test_bad_labels_name_file_and_line(read, label_format, text, message):
    with pytest.raises(UserError, match=rf"a\.(txt|xml), line 2: .*{message}"):
        read(label_format, text)


def test_labels_made_for_another_size_are_named(read, capsys):
    read("voc", xml(("car", BNDBOX), head="<size><width>400</width><height>200</height></size>"))
    assert "a.xml" in capsys.readouterr().err


@pytest.mark.parametrize("label", ["other.txt", "a.xml"])
def test_labels_that_match_no_image_are_an_error(load, label):
    with pytest.raises(UserError, match=f"no label file matches.*needs a.txt.*holds {label}"):
        load({**pairs("a"), f"labels/{label}": YOLO})


def test_missing_and_stray_label_files_are_named(load, capsys):
    labels = {"labels/a.txt": YOLO, "labels/a-b.txt": "", "labels/z.txt": YOLO, "labels/classes.txt": "car"}
    samples = load({**pairs("c", "a-b", "a"), **labels})
    assert [(sample.name, len(sample.labels)) for sample in samples] == [("a", 1), ("a-b", 0), ("c", 0)]
    assert samples[2].labels.corners.shape == (0, 4, 2)
    warnings = capsys.readouterr().err
    assert "c.png" in warnings and "z.txt" in warnings and "classes.txt" not in warnings


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"rgb/b.png": IMAGE}, SPLIT, "no image of the other modality .*b.png"),
        ({"tir/a.png": cv2.imencode(".png", np.zeros((8, 8), np.uint8))[1].tobytes()}, SPLIT, "registered"),
        ({}, "train: {rgb: rgb, labels: labels}", "has rgb images only"),
        ({}, "train: {rgb: rgb, tir: tir}", "no 'labels'"),
        ({"some.txt": "a\nq"}, SPLIT.replace("}", ", list: some.txt}"), "some.txt, line 2: .*'q'"),
        ({"more/a.txt": YOLO}, SPLIT.replace("labels}", "[labels, more]}"), "could both be the labels"),
    ],
)
def test_bad_splits_are_refused(load, files, settings, message):
    with pytest.raises(UserError, match=message):
        load({**pairs("a"), "labels/a.txt": YOLO, **files}, settings)


def test_names_are_unique_within_a_split(load):
    with pytest.raises(UserError, match="have the same name"):
        load({**pairs("a"), "labels/a.txt": YOLO}, "train: {rgb: [rgb, tir], labels: labels}", ["rgb"])


def test_several_folders_and_a_list(load):
    files = {**pairs("a", "b.1", "c"), "more/d.png": IMAGE, "tir/d.png": IMAGE, "rgb/orphan.png": IMAGE}
    files |= {"labels/a.txt": YOLO, "some.txt": "d\r\nC:\\set\\a.png\r\n\r\nb.1\r\n"}
    samples = load(files, "train: {rgb: [rgb, more], tir: tir, labels: labels, list: some.txt}")
    assert [sample.name for sample in samples] == ["a", "b.1", "d"]


@pytest.mark.parametrize(("modalities", "name"), [(BOTH, "1_co"), (["rgb"], "1_co"), (["tir"], "1_ir")])
def test_tagged_images_in_one_folder_share_a_label(load, modalities, name):
    files = {"all/1_co.png": IMAGE, "all/1_ir.png": IMAGE, "all/1.txt": YOLO}
    (sample,) = load(files, "train: {rgb: all, tir: all, labels: all}", modalities)
    assert (sample.name, list(sample.files), len(sample.labels)) == (name, list(modalities), 1)


@pytest.mark.parametrize("modalities", [BOTH, ["tir"]])
def test_a_dji_shot_is_listed_and_labelled_by_either_cameras_name(load, modalities):
    shots = ("120000_0001_W", "120001_0001_T", "130000_0001_W", "130002_0001_T")  # two flights
    files = {f"card/DJI_20230101{shot}.png": IMAGE for shot in shots}
    files |= {"labels/DJI_20230101130000_0001_W.txt": YOLO, "some.txt": "DJI_20230101130000_0001_W.png"}
    (sample,) = load(files, "train: {rgb: card, tir: card, labels: labels, list: some.txt}", modalities)
    assert (sample.files["tir"].stem, len(sample.labels)) == ("DJI_20230101130002_0001_T", 1)


def test_unreadable_images_keep_their_labels(load):
    files = {**pairs("a", "b"), "rgb/a.png": b"", "rgb/b.png": b"", "tir/b.png": b"<html>"}
    samples = load({**files, "labels/a.txt": YOLO, "labels/b.txt": YOLO})
    assert [(sample.size, len(sample.labels)) for sample in samples] == [((200, 100), 1), ((0, 0), 1)]


def test_links_keep_their_own_names(load, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/b.png").symlink_to(tmp_path / "rgb/a.png")
    (sample,) = load({**pairs("a"), "labels/b.txt": YOLO}, "train: {rgb: links, labels: labels}", ["rgb"])
    assert (sample.name, sample.files["rgb"]) == ("b", tmp_path / "links/b.png")


def test_gt_chooses_or_fuses_the_label_sets(load, tmp_path):
    def rows(*boxes):
        return "".join(f"{left} 0 {right} 0 {right} 10 {left} 10 {name}\n" for left, right, name in boxes)

    def spans(gt, modalities=BOTH):
        settings = "format: dota\ntrain: {rgb: rgb, tir: tir, labels: {rgb: seen, tir: felt}}"
        labels = load(files, settings, modalities, gt)[0].labels
        assert label_set(load_data_spec(tmp_path / "data.yaml"), "train", gt) == gt
        return [(box[0, 0], box[1, 0], int(name)) for box, name in zip(labels.corners, labels.classes, strict=True)]

    files = {
        **pairs("a"),
        "seen/a.txt": rows((0, 14, "car"), (0, 22, "car"), (52, 60, "car"), (107, 117, "car")),
        "felt/a.txt": rows((0, 20, "truck"), (50, 60, "truck"), (100, 110, "truck")),
    }
    assert len(spans("rgb")) == 4 and len(spans("tir")) == len(spans("tir", ["rgb"])) == 3
    assert spans("fusion") == [(0, 22, 1), (50, 60, 1), (100, 110, 1), (0, 14, 0), (107, 117, 0)]


@pytest.mark.parametrize("gt", ["rgb", "tir", "fusion"])
def test_a_single_label_set_serves_every_gt(load, tmp_path, gt):
    assert len(load({**pairs("a"), "labels/a.txt": YOLO}, gt=gt)[0].labels) == 1
    assert label_set(load_data_spec(tmp_path / "data.yaml"), "train", gt) == "shared"


@pytest.mark.parametrize("train", ["images/train", "[images/train/day]", "../images/train", "train.txt"])
def test_an_ultralytics_data_set(load, tmp_path, train):
    files = {"images/train/day/a.png": IMAGE, "labels/train/day/a.txt": YOLO, "train.txt": "./images/train/day/a.png"}
    settings = f"path: {tmp_path.name}\ntrain: {train}\ntest:\nnc: 2\ndownload: open('{tmp_path}/ran', 'w')"
    (sample,) = load(files, settings, ["rgb"])
    assert sample.labels.corners == pytest.approx(np.array([BOX]))
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"a.png", "a.txt", "train.txt", "data.yaml"}


@pytest.mark.parametrize(
    ("name", "split"), [("dronevehicle", "train"), ("dronevehicle", "val"), ("hit-uav", "val"), ("msrs", "val")]
)
def test_real_labels_match_their_truth(shared, name, split):
    folder = shared / "data" / name
    spec = (
        load_data_spec("dronevehicle.yaml", folder) if name == "dronevehicle" else load_data_spec(folder / "data.yaml")
    )
    samples = load_split(spec, split, spec.modalities(split), "tir")
    assert [sample.name for sample in samples] == sorted(path.stem for path in (folder / split / "truth").iterdir())
    for sample in samples:
        rows = [line.split() for line in (folder / split / f"truth/{sample.name}.txt").read_text().splitlines() if line]
        assert [spec.names[number] for number in sample.labels.classes] == [row[8] for row in rows]
        assert sample.labels.difficult.tolist() == [row[9] != "0" for row in rows]
        truth = np.array([row[:8] for row in rows], float).reshape(-1, 4, 2)
        assert np.sort(sample.labels.corners, axis=1) == pytest.approx(np.sort(truth, axis=1), abs=0.011)


def test_real_dota_scenes(shared):
    samples = load_split(load_data_spec(shared / "data/dota/data.yaml"), "val", ["rgb"], "rgb")
    assert samples[0].size == (1147, 1023)
    assert sum(len(sample.labels) for sample in samples) == 762
