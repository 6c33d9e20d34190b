import re

import numpy as np
import pytest

from remotedet.data.pairing import pair_sources
from remotedet.errors import UserError


@pytest.fixture
def touch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return touch


def paired(**sources):
    pairs, orphans = pair_sources(sources)
    return [tuple(file.name for file in pair.values()) for pair in pairs], [file.name for file in orphans]


def test_a_missing_partner_shifts_nothing(touch):
    touch("rgb/a.jpg", "rgb/b.jpg", "rgb/c.jpg", "tir/a.jpg", "tir/c.jpg", "tir/d.jpg")
    assert paired(rgb="rgb", tir="tir") == ([("a.jpg", "a.jpg"), ("c.jpg", "c.jpg")], ["b.jpg", "d.jpg"])


@pytest.mark.parametrize(
    ("rgb", "tir"),
    [
        ("x.jpg", "x.PNG"),
        ("1_co.png", "1_ir.png"),
        ("rgb_1.jpg", "IR_1.tif"),
        ("1.jpg", "1-thermal.jpg"),
        ("DJI_0003_W.JPG", "DJI_0003_T.JPG"),
        ("v1.2.jpg", "v1.2.png"),
        ("停车场 [1].jpg", "停车场 [1].jpg"),
        ("caf\u00e9.jpg", "cafe\u0301.jpg"),
    ],
)
def test_names_that_pair(touch, rgb, tir):
    touch(f"visible/données [a]/{rgb}", f"visible/ir/{tir}")
    assert paired(rgb="visible/données [a]", tir="visible/ir") == ([(rgb, tir)], [])


@pytest.mark.parametrize(("rgb", "tir"), [("1", "01"), ("cha", "chair"), ("1_ir", "1_co"), ("1_1", "11")])
def test_names_that_do_not_pair(touch, rgb, tir):
    touch(f"a/{rgb}.jpg", f"b/{tir}.jpg")
    with pytest.raises(UserError, match="No RGB image has a thermal image"):
        paired(rgb="a", tir="b")


def test_one_folder_for_both(touch, tmp_path):
    touch("all/1_co.png", "all/1_ir.png", "all/2_ir.png", "all/3_co.png", "all/4.png", "all/4_ir.png")
    pairs = [("1_co.png", "1_ir.png"), ("4.png", "4_ir.png")]
    assert paired(rgb="all", tir=tmp_path / "all") == (pairs, ["3_co.png", "2_ir.png"])
    assert paired(rgb="all") == ([("1_co.png",), ("3_co.png",), ("4.png",)], ["2_ir.png"])
    assert paired(rgb="all/[23]*") == ([("2_ir.png",), ("3_co.png",)], [])


def test_a_file_in_a_folder_never_pairs_with_itself(touch):
    touch("all/1.png", "all/2.png")
    with pytest.raises(UserError, match="such a tag is needed"):
        paired(rgb="all", tir="all")


@pytest.mark.parametrize(("first", "second", "tir"), [("x.jpg", "x.png", "x.jpg"), ("1_W.JPG", "1_Z.JPG", "1_T.JPG")])
def test_ambiguity_is_an_error(touch, first, second, tir):
    touch(f"a/{first}", f"a/{second}", f"b/{tir}")
    with pytest.raises(UserError, match=f"{first} and .*{second} could both"):
        paired(rgb="a", tir="b")
    assert paired(rgb=f"a/*{second}", tir="b") == ([(second, tir)], [])


def test_only_two_single_files_pair_whatever_their_names(touch):
    touch("a/day.jpg", "a/x.jpg", "b/heat.jpg", "b/x.jpg")
    assert paired(rgb="a/day.jpg", tir="b/heat.jpg") == ([("day.jpg", "heat.jpg")], [])
    assert paired(rgb=["a/day.jpg", "a/x.jpg"], tir=["b/x.jpg", "b/heat.jpg"])[0] == [("x.jpg", "x.jpg")]
    assert paired(rgb="a/x.jpg", tir="b") == ([("x.jpg", "x.jpg")], ["heat.jpg"])


def test_clutter_is_passed_over(touch, capsys):
    touch("a/x.jpg", "a/._x.jpg", "a/.DS_Store", "a/Thumbs.db", "a/x.txt", "a/old.jpg/y.jpg", "a/clip.mp4", "b/x.jpg")
    assert paired(rgb="a", tir="b") == ([("x.jpg", "x.jpg")], [])
    assert "clip.mp4" in capsys.readouterr().err


def test_arrays_pair_by_position():
    rgb, tir = [np.zeros((4, 4, 3), np.uint8) for _ in range(2)], [np.zeros((4, 4), np.uint8) for _ in range(2)]
    pairs, orphans = pair_sources({"tir": tir, "rgb": rgb})
    assert pairs[1]["rgb"] is rgb[1] and pairs[1]["tir"] is tir[1] and not orphans
    assert len(pair_sources({"rgb": rgb[0], "tir": tir[0]})[0]) == 1
    with pytest.raises(UserError, match="rgb= has 2 and tir= has 1"):
        pair_sources({"rgb": rgb, "tir": tir[0]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere", "no such file"),
        ("a/*.png", "no images found"),
        ("deep", "Subfolders"),
        ("clip.mp4", "clip.mp4.* video"),
        ("", "is empty"),
        (0, "not int"),
        ([np.zeros((4, 4), np.uint8)] * 2, "all files or all arrays"),
    ],
)
def test_bad_sources(touch, source, message):
    touch("a/x.jpg", "deep/er/x.jpg", "clip.mp4")
    with pytest.raises(UserError, match=message):
        paired(rgb="a", tir=source)


def dji(time, number, camera, waypoint=""):
    return f"DJI_20230101{time}_{number:04}_{camera}{waypoint}.JPG"


@pytest.mark.parametrize("camera", "WVZ")
@pytest.mark.parametrize("waypoint", ["", "_point1", "_航点1", "_roof thermal", "_tower_w"])
def test_dji_shots_pair_by_sequence_number(touch, camera, waypoint):
    # Shots 1 and 2 are closer in time to each other than to their partners, and the second flight starts again at 1.
    shots = [("120000", "120002", 1), ("120002", "120001", 2), ("125959", "130000", 3), ("130500", "130501", 1)]
    pairs = [(dji(seen, number, camera, waypoint), dji(felt, number, "T", waypoint)) for seen, felt, number in shots]
    lone = [dji("120010", 4, camera, waypoint), dji("130510", 4, "T", waypoint)]
    touch(*(f"card/{name}" for pair in [*pairs, lone] for name in pair))
    assert paired(rgb="card", tir="card") == (pairs, lone)
    assert paired(tir="card") == ([(name,) for name in sorted(pair[1] for pair in [*pairs, lone])], lone[:1])


@pytest.mark.parametrize("second_flight", ["my [card]/a", "my [card]/b"])
@pytest.mark.parametrize("waypoint", ["", "_Waypoint1", "_Zone"])
def test_the_user_chooses_between_wide_and_zoom(touch, waypoint, second_flight):
    first = {camera: dji(f"12000{lag}", 1, camera) for lag, camera in enumerate("WZT")}
    second = {camera: dji(f"13000{lag}", 1, camera, waypoint) for lag, camera in enumerate("WZT")}
    touch(*(f"my [card]/a/{name}" for name in first.values()), *(f"{second_flight}/{name}" for name in second.values()))
    with pytest.raises(UserError, match="Choose one camera") as caught:
        paired(rgb="my [card]/*/*", tir="my [card]/*/*")
    for camera, glob in zip("WZ", re.findall('rgb="(.*?)"', str(caught.value)), strict=True):
        assert paired(rgb=glob, tir="my [card]/*/*") == ([(shot[camera], shot["T"]) for shot in (first, second)], [])


def test_dji_names_with_no_real_time_pair_as_any_others(touch):
    touch(f"a/{dji('999999', 1, 'W')}", f"a/{dji('999999', 1, 'T')}")
    assert paired(rgb="a", tir="a") == ([(dji("999999", 1, "W"), dji("999999", 1, "T"))], [])
