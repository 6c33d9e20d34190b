import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from remotedet.cli import main
from remotedet.data.registration.rig import Rig
from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.engine.check.checker import check
from remotedet.errors import UserError

ROW = "0 0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5\n"
SPLITS = "".join(f"{name}: {{rgb: {name}/rgb, tir: {name}/tir, labels: {name}/labels}}\n" for name in ("train", "val"))


def scene(seed):
    """Random rectangles, in colour and as a thermal camera might see them."""
    random = np.random.default_rng(seed)
    rgb, tir = np.full((240, 320, 3), 110, np.uint8), np.full((240, 320), 110, np.uint8)
    for left, top, width, height, *colour in random.integers(8, (320, 240, 40, 40, 250, 250, 250, 250), (150, 8)):
        rgb[top : top + height, left : left + width] = colour[:3]
        tir[top : top + height, left : left + width] = colour[3]
    return rgb, tir


def night(seed):
    """Sensor noise, the lens's shading and one lamp."""
    rows, columns = np.mgrid[-1:1:240j, -1:1:320j]
    grey = 12 - 4 * (rows**2 + columns**2) + np.random.default_rng(seed).normal(0, 1.5, rows.shape)
    grey[50:58, 70:78] = 250
    return (grey.clip(0).astype(np.uint8),) * 2


def put(split, name, pair, suffix=".png", label=ROW):
    for folder in ("rgb", "tir", "labels"):
        Path("set", split, folder).mkdir(parents=True, exist_ok=True)
    for modality, picture in zip(("rgb", "tir"), pair, strict=True):
        cv2.imwrite(f"set/{split}/{modality}/{name}{suffix}", picture)
    Path(f"set/{split}/labels/{name}.txt").write_text(label)


def run(settings=SPLITS, **options):
    Path("set/data.yaml").write_text(f"names: [car]\n{settings}")
    return check(data="set/data.yaml", **{"plots": False, **options})


def found(findings):
    return sorted((each.kind, each.message.replace(f"{Path('set').absolute()}/", "")) for each in findings)


def assert_found(findings, *expected):
    """Each kind and the start of its message, and nothing else."""
    listed = found(findings)
    assert len(listed) == len(expected), listed
    for (kind, message), (wanted_kind, start) in zip(listed, sorted(expected), strict=True):
        assert (kind, message[: len(start)]) == (wanted_kind, start)


@pytest.fixture(autouse=True)
def _clean_set(_runs_go_to_a_scratch_folder):
    for seed, (split, name) in enumerate([("train", "a"), ("train", "b"), ("val", "c")]):
        put(split, name, scene(seed))


def test_a_clean_set_passes_without_torch_and_is_not_written_to():
    Path("set/data.yaml").write_text(f"names: [car]\n{SPLITS}")
    before = {path: path.stat().st_mtime_ns for path in Path("set").rglob("*")}
    code = "import sys, remotedet.cli; sys.exit(remotedet.cli.main(sys.argv[1:]) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "check", "data=set/data.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "train: 2 pairs\n  labels: 2 boxes (car 2)" in done.stdout and "0 faults and 0 notes" in done.stdout
    assert {path.name for path in Path("runs/check/check").iterdir()} == {
        *("report.txt", "report.json", "train.jpg", "val.jpg")
    }
    assert {path: path.stat().st_mtime_ns for path in Path("set").rglob("*")} == before


def test_every_fault_is_found_in_one_pass():
    put("train", "cut", scene(3), ".jpg", label=f"7{ROW[1:]}{ROW}\n0 1 2\n0 80 60 10 10")
    for modality in ("rgb", "tir"):
        file = Path(f"set/train/{modality}/cut.jpg")
        file.write_bytes(file.read_bytes()[:-2000])
    put("train", "lone", scene(4), label="0 nan 0 0 0")
    Path("set/train/rgb/lone.png").unlink()
    put("val", "small", (scene(5)[0], scene(5)[1][:100]))
    put("val", "tinted", (scene(6)[0],) * 2)
    Path("set/val/labels/c.txt").write_text(ROW, encoding="utf-16")
    report = run(plots=True)
    assert_found(
        report.faults,
        ("unreadable", "train/rgb/cut.jpg: the JPEG is truncated"),
        ("unreadable", "train/tir/cut.jpg: the JPEG is truncated"),
        ("label", "train/labels/cut.txt, line 1: class id 7"),
        ("label", "train/labels/cut.txt, line 4: a YOLO row has"),
        ("label", "train/labels/cut.txt, line 5: 80 looks like pixels"),
        ("label", "train/labels/lone.txt, line 1: 'nan'"),
        ("label", "val/labels/c.txt: not UTF-8"),
        ("orphan", "train/tir/lone.png"),
        ("sizes", "val/rgb/small.png is 320x240 but val/tir/small.png is 320x100"),
        ("refused", "val/tir/tinted.png"),
    )
    assert not report.ok and not report.notes
    train = report.splits["train"]
    assert (train.frames, train.orphans, train.labels["shared"].boxes) == (3, 1, {"car": 3})


def test_notes_do_not_fail_the_check():
    put("train", "odd", scene(3), label=ROW + ROW + "0 1.5 0.5 0.1 0.1\n0 0.5 0.5 0 0.1\n9 0.5 0.5 0.1 0.1")
    Path("set/train/labels/b.txt").rename("set/train/labels/z.txt")
    report = run(SPLITS + "test: {rgb: test/rgb}\nignore: [9]")
    assert report.ok and report.splits["train"].labels["shared"].ignored == {"9": 1}
    assert_found(
        report.notes,
        ("absent", "test: test/rgb"),
        ("outside", "train/labels/odd.txt: 1 of 3"),
        ("repeated", "train/labels/odd.txt: 1 of 3"),
        ("skipped", "train/labels/odd.txt: 1 with no area"),
        ("stray_label", "train/labels/z.txt"),
        ("unlabelled", "train/rgb/b.png"),
    )


def test_the_console_is_short_and_the_files_are_complete(capsys):
    put("train", "a", scene(0), label="x\n" * 300)
    Path("set/data.yaml").write_text(f"names: [car]\n{SPLITS}")
    assert main(["check", "data=set/data.yaml", "plots=False"]) == 1
    console = capsys.readouterr()
    assert len(console.out.splitlines()) < 20 and "and 295 more" in console.out and "300 faults" in console.err
    assert Path("runs/check/check/report.txt").read_text().count("a.txt, line") == 300
    assert len(json.loads(Path("runs/check/check/report.json").read_text())["faults"]) == 300


def test_each_label_set_is_checked_unless_gt_chooses():
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for folder, names in (("seen", ["bus", "car", "van"]), ("felt", ["car"])):
        Path("set", folder).mkdir()
        objects = "".join(f"\n<object><name>{name}</name>{box}</object>" for name in names)
        Path("set", folder, "c.xml").write_text(f"<annotation>{objects}</annotation>")
    settings = "format: voc\nval: {rgb: val/rgb, tir: val/tir, labels: {rgb: seen, tir: felt}}"
    assert_found(run(settings).faults, ("label", "seen/c.xml, line 2: unknown"), ("label", "seen/c.xml, line 4: unk"))
    assert run(settings, gt="tir").ok


def test_a_broken_split_does_not_hide_the_others():
    Path("set/some.txt").write_text("x\nc\ny")
    report = run(SPLITS.replace("train/labels", "nowhere").replace("val/labels", "val/labels, list: some.txt"))
    assert_found(
        report.faults,
        ("files", "data.yaml: the 'train' split needs nowhere"),
        ("files", "some.txt, line 1"),
        ("files", "some.txt, line 3"),
    )
    assert [split.frames for split in report.splits.values()] == [2, 1]
    assert list(run(split="val").splits) == ["val"]
    with pytest.raises(UserError, match="no split 'tset'"):
        run(split="val,tset")


def test_an_ultralytics_set():
    shutil.copytree("set/train/rgb", "set/images/train")
    shutil.copytree("set/train/labels", "set/labels/train")
    Path("set/labels/train/a.txt").rename("set/labels/train/a.TXT")
    Path("set/labels/train/z.txt").touch()
    report = run("train: images/train")
    assert report.ok and report.splits["train"].labels["shared"].boxes == {"car": 2}
    assert_found(report.notes, ("stray_label", "labels/train/z.txt"))


def test_copies_of_training_frames_are_faults():
    put("val", "same", scene(0))
    put(
        "val", "shrunk", [cv2.resize(picture, (240, 180), interpolation=cv2.INTER_AREA) for picture in scene(1)], ".jpg"
    )
    put("train", "dark", (night(0)[0], scene(7)[1]))
    put("val", "dark", (night(0)[0], scene(7)[1]), ".jpg")
    assert found(run().faults) == [
        ("leak", "val/rgb/same.png in 'val' is identical to train/rgb/a.png in 'train'."),
        ("leak", "val/rgb/shrunk.jpg in 'val' is a copy of train/rgb/b.png in 'train'."),
        ("leak", "val/tir/dark.jpg in 'val' is a copy of train/tir/dark.png in 'train'."),
    ]


def test_similar_and_blank_frames_are_not_copies():
    moved = scene(0)
    for picture in moved:
        picture[100:108, 100:116] ^= 128  # one vehicle has arrived
    put("val", "later", moved)
    put("val", "drifted", [np.roll(picture, 3, 1) for picture in scene(1)])
    for seed, split in enumerate(("train", "val")):
        put(split, "night", night(seed))
        put(split, "black", (np.zeros((240, 320), np.uint8),) * 2)
        put(split, "stand-in", (night(9)[0], scene(10 + seed)[1]))
    assert found(run().faults) == []


def test_overlap_that_leaks_nothing_by_accident_is_a_note():
    put("test", "d", scene(2))
    report = run(SPLITS + "test: {rgb: test/rgb, tir: test/tir}\nagain: {tir: train/tir}")
    assert report.ok
    assert_found(report.notes, ("shared", "test/rgb/d.png in 'test'"), ("same_split", "'again' has the same"))


def test_a_val_list_that_was_not_taken_out_of_train_is_a_leak():
    Path("set/val.txt").write_text("b")
    report = run(SPLITS.replace("val/", "train/").removesuffix("}\n") + ", list: val.txt}")
    assert_found(report.faults, ("leak", "train/rgb/b.png in 'val' is identical"))


def test_geotiffs_on_different_grids_are_refused_unless_a_rig_relates_them():
    for name, shift in (("off", 2), ("on", 0)):
        put("val", name, scene(5 + shift), ".tif")
        for modality, west in (("rgb", 500), ("tir", 500 + shift)):
            Path(f"set/val/{modality}/{name}.tfw").write_text(f"0.1\n0\n0\n-0.1\n{west}\n900\n")
    assert_found(run().faults, ("sizes", "val/rgb/off.tif and val/tir/off.tif are georeferenced on different grids"))
    assert run(align="resize").ok
    spec = load_data_spec("set/data.yaml")
    with pytest.raises(UserError, match=r"off\.tif.*gdalwarp"):
        load_split(spec, "val", ("rgb", "tir"), "tir")
    assert len(load_split(spec, "val", ("tir",), "tir")) == 3


def test_the_offset_is_measured_and_a_rig_removes_it():
    shift = np.array([[1, 0, 9], [0, 1, -5], [0, 0, 1.0]])
    for seed, (split, name) in enumerate([("train", "a"), ("train", "b"), ("val", "c")]):
        rgb, tir = scene(seed)
        put(split, name, (rgb, cv2.warpPerspective(tir, shift, (320, 240), borderMode=cv2.BORDER_REPLICATE)))
    report = run()
    assert report.splits["train"].offset.median == pytest.approx((9, -5), abs=0.5)
    assert report.ok and [note.kind for note in report.notes] == ["offset", "offset"]

    sizes = {"rgb": (320, 240), "tir": (320, 240)}
    Rig.from_matrix("rig", sizes, np.linalg.inv(shift)).save(Path("rig.yaml"))
    report = run(align="rig.yaml", plots=True)
    assert report.splits["train"].offset.median == pytest.approx((0, 0), abs=0.5) and not report.notes
    Rig.from_matrix("rig", sizes, np.eye(3)).save(Path("wrong.yaml"))
    assert run(align="wrong.yaml").splits["train"].offset.median == pytest.approx((9, -5), abs=0.5)


@pytest.mark.parametrize(("thermal_size", "align"), [((320, 240), None), ((160, 120), "resize")])
def test_the_sheet_shows_the_box_on_both_modalities(thermal_size, align):
    put("val", "c", (np.full((240, 320, 3), 90, np.uint8), np.full(thermal_size[::-1], 90, np.uint8)))
    report = run(plots=True, split="val", align=align)
    assert report.ok
    sheet = cv2.imread(str(report.folder / "val.jpg"))
    for panel in (sheet[26:506, :640], sheet[26:506, 640:1280]):
        rows, columns = np.nonzero(np.ptp(panel, axis=2) > 40)
        assert (columns.min(), columns.max(), rows.max()) == pytest.approx((160, 320, 240), abs=3)


def test_a_real_night_pair_is_recognised_cropped_and_re_encoded(shared):
    shutil.copytree(shared / "data/dronevehicle", "real", copy_function=shutil.copyfile)
    assert check(data="real/data.yaml", plots=False).ok
    for folder in ("img", "imgr"):
        Path(f"real/train/train{folder}").chmod(0o755)
        original = min(Path(f"real/val/val{folder}").iterdir())
        cv2.imwrite(f"real/train/train{folder}/copy.jpg", cv2.imread(str(original))[100:-100, 100:-100])
    (fault,) = check(data="real/data.yaml", plots=False).faults
    assert fault.kind == "leak" and original.name in fault.message and "copy.jpg" in fault.message
