import csv
import signal
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import videos
from videos import Blobs, clock, clock_picture, write_video

from remotedet import UserError
from remotedet.data.frames import read_frame
from remotedet.data.registration.rig import load_rig
from remotedet.engine.video import files as video_files
from remotedet.engine.video.camera_motion import CameraMotion
from remotedet.options import TrackOptions

track = partial(videos.run, kind=TrackOptions)
GROUND = cv2.resize(np.random.default_rng(0).integers(0, 110, (20, 60), np.uint8), None, fx=8, fy=8)


def judged(judge):
    return Blobs(("tir",), judge)


def ids(results):
    return [result.obb.id.int().tolist() for result in results]


def table(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("tracker", ["botsort", "bytetrack.yaml"])
@pytest.mark.parametrize(
    "judge",
    [
        lambda frame, _: [(0.8, int(frame % 3 > 0))],
        lambda frame, _: [(0.7, 0), (0.8, 1)] if frame % 3 else [(0.8, 0), (0.7, 1)],
    ],
    ids=["flicker", "two boxes"],
)
def test_a_vehicle_counts_once_whatever_its_class_does(judge, tracker, capsys):
    results = track(tir=clock("a.mp4", 13), runtime=judged(judge), tracker=tracker, name="x")
    assert ids(results) == [[1]] * 13 and results[-1].obb.cls.tolist() == [1]
    assert [sum(result.counts.values()) for result in results] == [0, 0] + [1] * 11
    assert results[-1].counts == {"car": 0, "truck": 1} and "Counted: 0 car, 1 truck" in capsys.readouterr().out
    assert table("runs/track/x/counts.csv") == [["class", "count"], ["car", "0"], ["truck", "1"]]
    assert table("runs/track/x/tracks.csv")[1] == ["1", "truck", "1", "0.8", "13", "0", "12", "0.0", "0.4"]
    rows = table("runs/track/x/predictions.csv")
    assert rows[0][-3:] == ["frame", "time", "track_id"] and rows[-1][-3:] == ["12", "0.4", "1"]


def test_classes_keeps_a_track_by_its_vote():
    judge = judged(lambda frame, _: [(0.8, int(frame % 3 < 2))])
    results = track(tir=clock("a.mp4", 12), runtime=judge, classes=0)
    assert results[-1].counts == {"car": 0} and ids(results) == [[]] * 12


@pytest.mark.parametrize(
    ("confidences", "track_conf", "count"),
    [
        ([0.17] * 8, 0.15, 1),
        ([0.9, 0.9] + [0.2] * 6, 0.25, 1),
        ([0.5, 0.5] + [0.12] * 6, 0.25, 0),
        ([0.9] * 2 + [0] * 6, 0.25, 0),
    ],
)
def test_weak_boxes_carry_a_track_but_clutter_is_not_counted(confidences, track_conf, count):
    runtime = judged(lambda frame, _: [([0, *confidences][frame], 0)])
    results = track(tir=clock("a.mp4", 9), runtime=runtime, track_conf=track_conf)
    assert results[-1].counts["car"] == count


@pytest.mark.parametrize(("max_gap", "last"), [(2, 1), (0.2, 2)])
def test_a_hidden_vehicle_keeps_its_id_for_max_gap(max_gap, last):
    runtime = judged(lambda frame, _: [] if 10 <= frame < 25 else [(0.9, 0)])
    results = track(tir=clock("a.mp4", 30), runtime=runtime, max_gap=max_gap)
    assert ids(results)[9:11] == [[1], []] and ids(results)[-1] == [last]


def test_parked_vehicles_keep_their_ids_when_the_camera_jerks():
    world = GROUND.copy()
    for left, top in ((100, 20), (120, 70), (135, 120)):
        world[top : top + 10, left : left + 20] = 255
    pictures = [world[:, left : left + 160].copy() for left in np.repeat([0, 25, 50, 75], 5)]
    video = write_video("a.mp4", pictures)
    results = track(write_video("dark.mp4", [0 * p for p in pictures]), video)
    assert ids(results) == [[1, 2, 3]] * 20 and results[-1].counts["car"] == 3
    assert track(tir=video, tracker="bytetrack")[-1].counts["car"] > 3


def test_frames_too_far_apart_are_reported(capsys):
    track(tir=clock("a.mp4", 60))
    assert not capsys.readouterr().err
    assert track(tir="a.mp4", vid_stride=15)[-1].counts["car"] == 0
    assert "Only 1 of 4 boxes could be followed" in capsys.readouterr().err


def test_camera_motion_is_in_the_pixels_of_the_rgb_file():
    motion, camera = cv2.getRotationMatrix2D((400, 100), 3, 1.02) + np.array([[0, 0, 20], [0, 0, -8]]), CameraMotion()
    first = cv2.resize(GROUND, None, fx=2, fy=2)
    for picture in (first, cv2.warpAffine(first, motion, (960, 320), borderMode=cv2.BORDER_REFLECT)):
        pair = {"rgb": picture, "tir": cv2.resize(picture, (480, 160))}
        found = camera.since_last(read_frame(pair, rig=load_rig("resize"), imgsz=(640, 640)), np.zeros((0, 5)))
    assert (found - motion) @ np.array([[0, 960], [0, 320], [1, 1]]) == pytest.approx(0, abs=1)


def test_each_call_has_its_own_ids():
    first, second = (track(tir=clock("a.mp4", 4), stream=True) for _ in range(2))
    assert [ids(both) for both in zip(first, second, strict=True)] == [[[1], [1]]] * 4


def test_counts_are_kept_by_an_interrupt_and_a_kill(monkeypatch, capsys):
    def judge(frame, _):
        if frame == 5:
            on_disk.extend(table("runs/track/x/counts.csv"))
            raise KeyboardInterrupt
        return [(0.9, 0)]

    on_disk = []
    monkeypatch.setattr(video_files, "COUNT_INTERVAL", -1)
    with pytest.raises(KeyboardInterrupt):
        track(tir=clock("a.mp4", 10), runtime=judged(judge), name="x")
    assert ["car", "1"] in on_disk and "Stopped after 5 frames.\nCounted: 1 car" in capsys.readouterr().out


def test_sigterm_finishes_the_frame_and_the_files(monkeypatch):
    def judge(frame, _):
        if frame == 5:
            send(signal.SIGTERM)
        return [(0.9, 0)]

    send = signal.raise_signal
    monkeypatch.setattr(signal, "raise_signal", lambda _: None)  # the second time, it would end the tests
    with pytest.raises(SystemExit, match="143"):
        track(tir=clock("a.mp4", 10), runtime=judged(judge), name="x")
    assert ["car", "1"] in table("runs/track/x/counts.csv")
    assert len(videos.read_video("runs/track/x/a.mp4")) == len(table("runs/track/x/predictions.csv")[1:]) == 6


def test_a_folder_of_frames_goes_by_their_numbers():
    for modality in ("rgb", "tir"):
        Path(modality).mkdir()
        for frame in range(12):
            cv2.imwrite(f"{modality}/frame{frame}.png", clock_picture(frame / 30))
    results = track("rgb", "tir", fps=10, name="x", save_txt=True)
    assert [(Path(result.path).stem, result.time) for result in results] == [(f"frame{n}", n / 10) for n in range(12)]
    assert ids(results) == [[1]] * 12 and len(videos.read_video("runs/track/x/frames.mp4")) == 12
    assert len(list(Path("runs/track/x/labels").iterdir())) == 12 and Path("runs/track/x/data.yaml").exists()
    with pytest.raises(UserError, match="use predict"):
        track("rgb/frame0.png", "tir/frame0.png")


def test_a_missing_lap_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lap", None)
    with pytest.raises(UserError, match=r"lap.*\[video\]"):
        track(tir=clock("a.mp4", 2))
