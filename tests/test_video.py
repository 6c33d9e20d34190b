import csv
import shutil
import sys
import threading
import traceback
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from videos import Blobs, clock, clock_picture, read_video, run, serve, write_video

from remotedet import UserError
from remotedet.cli import main
from remotedet.data.frames import read_frame
from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.data.video.live_feed import LiveFeed
from remotedet.data.video.reader import VideoReader
from remotedet.data.video.samples import sample_pairs
from remotedet.data.video.source import is_video_source, public_name
from remotedet.engine.tables import COLUMNS
from remotedet.engine.video import predictor as video_predictor


def bar_gaps(runtime):
    """How many pixels apart the clock's bar is in the two modalities of each frame that the network saw."""
    return [
        abs(int((frame[32, :, 0] > 130).argmax()) - int((frame[32, :, 3] > 130).argmax())) for frame in runtime.seen
    ]


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(("longer", "frames"), [("rgb", (10, 9)), ("tir", (9, 10))])
def test_videos_of_10_and_9_frames_give_9_and_report_the_surplus(longer, frames, capsys):
    runtime = Blobs()
    results = run(clock("rgb.mp4", frames[0]), clock("tir.mp4", frames[1]), runtime)
    assert [result.frame for result in results] == list(range(9)) and bar_gaps(runtime) == [0] * 9
    assert [result.obb.xywhr[0, 0].item() for result in results] == [22 + 2 * frame for frame in range(9)]
    (warning,) = capsys.readouterr().err.splitlines()
    assert f"{longer}.mp4: 1 of 10 frames" in warning


@pytest.mark.parametrize(("rgb_rate", "tir_rate"), [(30, 10), (10, 30), (30, 25), (60, 9)])
def test_different_rates_pair_by_time(rgb_rate, tir_rate, capsys):
    runtime, (slow, fast) = Blobs(), sorted((rgb_rate, tir_rate))
    results = run(clock("rgb.mp4", rgb_rate, rgb_rate), clock("tir.mkv", tir_rate, tir_rate), runtime)
    assert [result.time for result in results] == pytest.approx(np.arange(slow) / slow, abs=0.51 / fast)
    assert max(bar_gaps(runtime)) <= 1
    assert f"{fast - slow} of {fast} frames" in capsys.readouterr().err


def test_a_variable_rate_and_a_gap_are_followed():
    times, runtime = [0, 33, 100, 133, 600, 633, 800], Blobs()
    tir = write_video("tir.mp4", [clock_picture(time / 1000) for time in times], times=times)
    assert [result.frame for result in run(clock("rgb.mp4", 30), tir, runtime)] == [0, 1, 3, 4, 18, 19, 24]
    assert not any(bar_gaps(runtime))


@pytest.mark.parametrize(("delay", "frames"), [(0.2, range(6)), (-0.2, range(6, 12))])
def test_a_known_delay(delay, frames):
    runtime = Blobs()
    results = run(clock("rgb.mp4", 12, start=0.5), clock("tir.mp4", 12, start=0.5 - delay), runtime, tir_delay=delay)
    assert [result.frame for result in results] == list(frames) and not any(bar_gaps(runtime))
    with pytest.raises(UserError, match="no frames of the same time"):
        run("rgb.mp4", "tir.mp4", tir_delay=50 * delay)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.ts", {"output_ts_offset": "500"}),
        ("a.avi", {}),
        ("a.avi", {"codec": "mjpeg", "pixels": "yuvj420p"}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.flv", {}),
        ("a.wmv", {"codec": "wmv2"}),
        ("./ä: 100%d.MOV", {"pixels": "yuv420p10le"}),
    ],
)
def test_containers_agree_on_time(name, settings, capsys):
    runtime = Blobs()
    results = run(clock(name, 20, **settings), clock("tir.mp4", 20), runtime, batch=3)
    assert [result.time for result in results] == pytest.approx(np.arange(20) / 30, abs=0.002)
    assert not any(bar_gaps(runtime)) and not capsys.readouterr().err


def test_recordings_joined_end_to_end_keep_their_time(capsys):
    Path("joined.ts").write_bytes(Path(clock("part.ts", 10)).read_bytes() * 2)
    assert [result.time for result in run(tir="joined.ts")] == pytest.approx(np.arange(20) / 30, abs=0.002)


def test_samples_are_spread_over_the_time_that_both_videos_have():
    pairs = sample_pairs({"rgb": clock("rgb.mp4", 50), "tir": clock("tir.mp4", 12, 10)}, 4)
    bars = [[(picture[32, :, 0] > 130).argmax() for picture in pair.values()] for pair in pairs]
    assert bars == [[10, 10], [28, 28], [46, 46], [64, 64]]


def test_tags_need_not_be_utf_8():
    video = Path(clock("a.mp4", 2))
    video.write_bytes(video.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert len(run(tir=video)) == 2


def test_stride():
    assert [result.frame for result in run(clock("rgb.mp4", 20), clock("tir.mp4", 10, 15), vid_stride=4)] == [0, 8, 16]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_as_a_player_turns_them(degrees, mirrored):
    stored = np.random.default_rng(0).integers(0, 256, (16, 32), np.uint8)
    reader = VideoReader(write_video("a.mov", [stored], codec="png", pixels="gray", turn=(degrees, mirrored)))
    shown = np.rot90(stored, degrees // 90)
    assert np.array_equal(next(iter(reader)).picture(), shown[:, ::-1] if mirrored else shown)


def test_16_bit_grey_keeps_its_narrow_range():
    pictures = [7000 + clock_picture(index / 30).astype(np.uint16) // 2 for index in range(3)]
    runtime = Blobs()
    results = run(clock("rgb.mp4", 3), write_video("tir.mkv", pictures, codec="ffv1", pixels="gray16le"), runtime)
    assert [result.obb.xywhr[0, :4].tolist() for result in results] == [[x, 32, 24, 12] for x in (22, 24, 26)]
    assert np.unique(runtime.seen[0][:64, :, 3]).tolist() == [0, 255]


@pytest.mark.parametrize(("name", "settings"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})])
def test_a_truncated_file_gives_what_it_has_and_says_so(name, settings, capsys):
    noise = np.random.default_rng(0).integers(0, 80, (40, 64, 160), np.uint8)
    data = Path(write_video(name, list(noise), **settings)).read_bytes()
    Path(name).write_bytes(data[: len(data) // 2])
    assert 10 < len(run(tir=name)) < 25
    assert "cut short" in capsys.readouterr().err


def test_bad_sources_are_refused_at_the_call(monkeypatch):
    video = clock("a.mp4", 3)
    Path("cut.mp4").write_bytes(Path(video).read_bytes()[:900])
    Path("empty.mp4").touch()
    cv2.imwrite("a.png", clock_picture(0))
    with av.open("sound.mp4", "w") as container:
        stream, silence = container.add_stream("aac", 8000), av.AudioFrame("fltp", "stereo", 1024)
        silence.sample_rate = 8000
        silence.planes[0].update(bytes(4096)), silence.planes[1].update(bytes(4096))
        container.mux(stream.encode(silence) + stream.encode(None))
    for source, message in [
        ("a.png", "tir= is not a video"),
        (clock_picture(0), "tir= is not a video"),
        ([video, video], "not a list"),
        ("none.mp4", "no such file"),
        ("cut.mp4", "cut off"),
        ("empty.mp4", "not a video"),
        ("sound.mp4", "holds no video"),
        ("gopher://", "starts with one of"),
    ]:
        with pytest.raises(UserError, match=message):
            run(video, source, stream=True)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"\[video\]"):
        run(video, video, stream=True)


def test_unequal_videos_are_named_and_can_be_aligned():
    big = write_video("big.mp4", [cv2.resize(clock_picture(0), None, fx=2, fy=2)] * 2)
    with pytest.raises(UserError, match=r"big.mp4 is 320x128.*small.mp4 is 160x64.*remotedet align"):
        run(big, clock("small.mp4", 2), name="x")
    assert not Path("runs").exists()
    result = run(big, "small.mp4", align="resize", name="x")[0]
    assert result.obb.xywhr[0, :4].tolist() == pytest.approx([44, 64, 48, 24], abs=1)


def test_a_frame_that_cannot_be_used_costs_only_itself(capsys):
    pictures = [np.dstack([clock_picture(index / 30)] * 3) for index in range(6)]
    pictures[2] = pictures[3] = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 20, 3), np.uint8), (160, 64))
    assert [result.frame for result in run(tir=write_video("a.mp4", pictures), batch=3)] == [0, 1, 4, 5]
    warnings = capsys.readouterr().err
    assert "Frame 2 is skipped: tir=a.mp4" in warnings and "2 frames" in warnings


def in_palette(levels, palette=cv2.COLORMAP_JET):
    return cv2.applyColorMap(levels, palette) if palette else np.dstack([levels] * 3)


def test_a_palette_serves_frames_that_do_not_tell_it_and_can_change(capsys):
    ramp = np.tile(np.linspace(0, 255, 160).astype(np.uint8), (64, 1))
    dull, inferno = ramp // 10 + 10, cv2.COLORMAP_INFERNO
    with pytest.raises(UserError, match="in colour"):
        read_frame({"tir": in_palette(dull, inferno)})
    frames = [(dull, inferno), (ramp, inferno), (dull, inferno), (ramp, cv2.COLORMAP_JET)]
    frames += [(ramp // 2 + 40, cv2.COLORMAP_HOT), (ramp, None)]  # those colours are in jet too, the other way round
    results = run(tir=write_video("a.mkv", [in_palette(*frame) for frame in frames], codec="ffv1", pixels="bgr0"))
    assert "The frames before frame 1 are skipped: tir=a.mkv" in capsys.readouterr().err
    for result, (levels, _) in zip(results, frames[1:], strict=True):
        np.testing.assert_allclose(result.orig_img[..., 0], levels, atol=10)


@pytest.mark.parametrize("frames", [3, 40])
def test_a_video_in_no_palette_is_refused_with_one_message(frames, capsys):
    photograph = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 20, 3), np.uint8), (160, 64))
    with pytest.raises(UserError, match=r"tir=a\.mp4.*no known palette"):
        run(tir=write_video("a.mp4", [photograph] * frames, rate=2), name="x")
    assert not capsys.readouterr().err and not Path("runs").exists()


def test_the_files(capsys):
    results = run(clock("=rgb.mp4", 30), clock("tir.mp4", 10, 10), name="x")
    folder = Path(results[0].save_dir)
    rows = table(folder / "predictions.csv")
    assert list(rows[0]) == [*COLUMNS, "frame", "time"] and rows[0]["image"] == "./=rgb.mp4"
    assert [(int(row["frame"]), float(row["time"]), float(row["cx"])) for row in rows] == [
        (3 * step, step / 10, 22 + 6 * step) for step in range(10)
    ]
    pictures = read_video(folder / "=rgb.mp4")
    assert len(pictures) == 10
    for half in np.hsplit(pictures[5], 2):  # a coloured box around the bar, on both
        zoom = half.shape[1] / 160
        coloured = np.argwhere(np.ptp(half[round(30 * zoom) :], axis=2) > 40)[:, 1] / zoom
        assert [coloured.min(), coloured.max()] == pytest.approx([40, 64], abs=1.5)
    with av.open(folder / "=rgb.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(np.arange(10) / 10)
        assert container.streams.video[0].codec_context.name == "h264"
    assert capsys.readouterr().out.count("\n") == 2


@pytest.mark.parametrize("data", ["data.yaml", "data-dota.yaml"])
def test_labels_come_with_frames_to_train_on(data):
    heat = [7000 + clock_picture(index / 30).astype(np.uint16) for index in range(6)]
    videos = clock("my flight.1.mp4", 6), write_video("tir.mkv", heat, codec="ffv1", pixels="gray16le")
    results = run(*videos, vid_stride=2, save_txt=True, save_dota=True, name="x")
    folder = Path(results[0].save_dir).rename("moved")
    samples = load_split(load_data_spec(folder / data), "train", ("rgb", "tir"), "tir")
    for frame, sample in zip((0, 2, 4), samples, strict=True):
        assert np.array_equal(cv2.imread(str(sample.files["tir"]), cv2.IMREAD_UNCHANGED), heat[frame])
        assert sample.labels.corners.mean(1).ravel() == pytest.approx([22 + 2 * frame, 32], abs=0.01)
        assert (read_frame(sample.files).pixels[32, :, 0] > 130).argmax() == 10 + 2 * frame
    assert (folder / "dota/Task1_car.txt").read_text().startswith("my_flight.1_000000 0.9 ")


def test_an_interrupt_and_a_kill_keep_the_results_so_far():
    def judge(frame, patch):
        if frame == 100:
            shutil.copytree("runs/predict/x", "killed")  # what a kill would leave on disk
            raise KeyboardInterrupt
        return [(0.9, 0)]

    with pytest.raises(KeyboardInterrupt):
        run(tir=clock("a.mp4", 120), runtime=Blobs(("tir",), judge), name="x")
    assert len(table("killed/predictions.csv")) == len(table("runs/predict/x/predictions.csv")) == 100
    assert len(read_video("runs/predict/x/a.mp4")) == 100 and len(read_video("killed/a.mp4")) >= 60


def test_a_list_lets_go_of_pictures_and_reads_them_again(monkeypatch):
    held = run(clock("rgb.mp4", 20), clock("tir.mp4", 10, 15))
    monkeypatch.setattr(video_predictor, "HELD_BYTES", 2 * held[0].orig_img.nbytes)
    results = run("rgb.mp4", "tir.mp4")
    assert [any(isinstance(value, np.ndarray) for value in vars(r).values()) for r in results] == [1] * 2 + [0] * 8
    for index in (0, 5, 5, 6, 9, 3):
        assert np.array_equal(results[index].orig_img, held[index].orig_img)
    assert results[4].cpu()[:1].frame == 8 and results[4].plot().shape == (64, 160, 3)


def test_a_live_feed_holds_only_the_newest():
    released = threading.Event()
    feed = LiveFeed(range(1000), keep=3, release=released.set)
    assert released.wait(30) and list(feed) == [997, 998, 999]


def test_live_streams_pair_skip_to_keep_up_and_keep_their_secrets(capfd):
    with serve({}, seconds=120) as host:
        sources = [f"http://pilot:hunter2@{host}/live/hunter2?token=hunter2&camera={number}" for number in (1, 2)]
        with pytest.raises(UserError, match="stream=True"):
            run(*sources)
        results = run(*sources, stream=True, name="x")
        first = next(results)
        threading.Event().wait(1)
        second = next(results)
        results.close()
        with pytest.raises(UserError, match=f"http://{host} cannot be opened.*401") as refusal:
            run(f"http://pilot:hunter2@{host}/locked")
    assert second.frame > first.frame + 1 and first.path == f"http://{host}"
    assert sorted(path.name for path in Path(first.save_dir).iterdir()) == ["predictions.csv", "stream.mp4"]
    assert len(read_video(f"{first.save_dir}/stream.mp4")) == 2
    printed = "".join(capfd.readouterr())
    assert "passed over to keep up" in printed and refusal.value.__context__ is None
    written = (
        printed + Path(first.save_dir, "predictions.csv").read_text() + traceback.format_exception(refusal.value)[-1]
    )
    assert "hunter2" not in written and "pilot" not in written


def test_a_file_on_a_server_loses_no_frame():
    files = clock("a.mp4", 40, movflags="faststart"), clock("a.ts", 40)
    with serve({f"/{name}": Path(name).read_bytes() for name in files}) as host:
        assert len(run(f"http://{host}/a.mp4", f"http://{host}/a.ts")) == 40
        with pytest.raises(UserError, match="one is live"):
            run(f"http://{host}/live", "a.mp4", stream=True)


def test_a_camera(monkeypatch):
    class Camera:
        def __init__(self, number):
            self.pictures = iter([np.dstack([clock_picture(0)] * 3)] * 5)
            self.isOpened, self.get, self.release = lambda: number == 1, lambda _: 0.0, released.set

        def read(self):
            return True, next(self.pictures, None)

    released = threading.Event()
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    last = list(run(tir="1", stream=True))[-1]
    assert (last.path, last.frame, len(last.obb)) == ("camera 1", 4, 1) and released.wait(30)
    with pytest.raises(UserError, match="camera 0 cannot be opened"):
        run(tir=0, stream=True)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("RTSP://me:p@ss@camera:554/a", "rtsp://camera:554"),
        ("rtsp://me:p/s#s@camera/a", "rtsp://..."),
        ("rtsp://camera/user=me&password=p@ss", "rtsp://..."),
        ("rtmp://camera/live/key", "rtmp://camera"),
        ("http://[::1]:80?key=1", "http://[::1]:80"),
    ],
)
def test_public_names(url, name):
    assert public_name(url) == name


def test_folders_are_not_videos_or_cameras():
    for name in ("0", "frames.mp4"):
        Path(name).mkdir()
    assert not any(map(is_video_source, ["0", "frames.mp4", "a.jpg", True, np.zeros((2, 2)), [np.zeros((2, 2))]]))
    assert all(map(is_video_source, ["1", 0, "/dev/video2", Path("a.MP4")]))


def test_the_commands_find_on_video_what_predict_finds_on_its_frames(model, weights, pair, capsys):
    videos = [
        write_video(f"{path.parent.name}.mkv", [cv2.imread(str(path))] * 4, codec="ffv1", pixels="bgr0")
        for path in pair
    ]
    (still,) = model.predict(*pair, agnostic_nms=True)
    assert len(still.obb) and np.allclose(model.predict(*videos, agnostic_nms=True)[3].obb.data, still.obb.data)
    assert main(["track", f"model={weights}", f"rgb={videos[0]}", f"tir={videos[1]}"]) == 0
    expected = {name: int((still.obb.cls == number).sum()) for number, name in still.names.items()}
    assert {row["class"]: int(row["count"]) for row in table("runs/track/track/counts.csv")} == expected
    assert f"Counted: {expected['car']} car, {expected['truck']} truck" in capsys.readouterr().out
