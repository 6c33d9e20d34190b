from pathlib import Path

import cv2
import numpy as np
import pytest

from remotedet.data.augment import Labelled, augment
from remotedet.data.frames import read_frame
from remotedet.data.registration.drift import measure_drift, realign
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.inference import read_pair
from remotedet.engine.training_run import new_run
from remotedet.nn.model_file import read_model_file
from remotedet.options import TrainOptions, ValOptions


def scene(seed):
    """Blobs whose thermal level has nothing to do with their colour."""
    random, pixels = np.random.default_rng(seed), np.full((480, 640, 4), 90, np.uint8)
    for _ in range(150):
        box = random.uniform(0, (640, 480)).tolist(), random.uniform(10, 70, 2).tolist(), random.uniform(0, 180)
        cv2.ellipse(pixels, box, random.integers(0, 256, 4).tolist(), -1)
    return pixels


def drifted(pixels, right, down):
    return np.dstack([pixels[..., :3], np.roll(pixels[..., 3], (down, right), (0, 1))])


@pytest.mark.parametrize("drift", [(6, 0), (0, -6), (-9, 11)])
def test_drift_is_undone_and_the_followed_camera_stays(drift):
    true, inner = scene(0), np.s_[20:-20, 20:-20]
    for follow, expected in (("rgb", true), ("tir", np.roll(true, drift[::-1], (0, 1)))):
        pixels = drifted(true, *drift)
        realign(pixels, follow)
        np.testing.assert_array_equal(pixels[inner], expected[inner])


def test_a_pair_that_is_close_or_does_not_tell_is_left_alone():
    true, flat = scene(0), np.zeros((480, 640, 1), np.uint8)
    road = np.repeat(true[:, 300:301], 640, axis=1) + np.random.default_rng(0).integers(0, 3, true.shape, np.uint8)
    unrelated, dark = np.dstack([true[..., :3], scene(1)[..., 3]]), np.dstack([flat] * 3 + [true[..., 3]])
    for pixels in (true, drifted(true, 2, -1), road, unrelated, dark, true[:8, :8], true[:20]):
        assert measure_drift(pixels) is None


def test_real_day_and_night_pairs_come_back_closer(shared):
    folder = shared / "data/msrs/train"
    names = [file.name for file in sorted((folder / "rgb").iterdir())][::12]
    frames = [read_frame({key: folder / key / name for key in ("rgb", "tir")}).pixels for name in names]
    left = [np.hypot(*np.subtract(measure_drift(drifted(pixels, 6, 0)) or 0, (6, 0))) for pixels in frames]
    assert np.median(left) < 2.5


def test_prediction_realigns_as_trained_unless_told_not_to(model):
    runtime, moved = model._runtime_on(ValOptions()), drifted(scene(0), 6, 0)
    pair = {"rgb": moved[..., 2::-1], "tir": moved[..., 3]}
    assert measure_drift(read_pair(runtime, 0, pair).pixels) is None
    assert measure_drift(read_pair(runtime, 0, pair, realigned=False).pixels) == (6, 0)


@pytest.mark.parametrize(("labels", "follow"), [("{}", "rgb"), ("{{rgb: {}}}", "rgb"), ("{{tir: {}}}", "tir")])
def test_boxes_follow_the_camera_that_the_labels_were_drawn_on(tiny_run, labels, follow):
    data = Path(tiny_run["data"])
    split = f"{{rgb: train/rgb, tir: train/tir, labels: {labels.format('train/labels')}}}"
    data.write_text(f"names: [car, truck]\ntrain: {split}\n")
    trainer = new_run(read_model_file("cfm-lite.yaml"), tiny_run, "cfm-lite.yaml")
    trainer.run()
    assert load_checkpoint(trainer.folder / "weights/best.pt").card.follow == follow


@pytest.mark.parametrize(("follow", "still", "moving"), [("rgb", 0, 3), ("tir", 3, 0)])
def test_tir_shift_keeps_the_boxes_on_the_followed_camera(follow, still, moving):
    pixels = np.zeros((200, 200, 4), np.uint8)
    pixels[95:105, 95:105] = 255
    frame = Labelled(pixels, np.array([[100.0, 100, 10, 10, 0]]), np.zeros(1, int))
    options, distances = TrainOptions(tir_shift=0.03, follow=follow, translate=0, zoom=0, degrees=0), []
    for seed in range(20):
        sample = augment([frame], (200, 200), ("rgb", "tir"), options, np.random.default_rng(seed))
        centres = [np.argwhere(sample.pixels[..., channel] > 100).mean(0)[::-1] + 0.5 for channel in (still, moving)]
        distances.append(np.abs(centres - sample.boxes[0, :2]).max(1))
    furthest = np.max(distances, axis=0)
    assert furthest[0] < 0.01
    assert 3 <= furthest[1] <= 6
