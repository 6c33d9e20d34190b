import colorsys

import cv2
import numpy as np
import pytest

from remotedet.data.augment import Labelled, augment, trim_to_window
from remotedet.data.photometry import jitter, shift_hsv
from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.data.training_set import TrainingSet
from remotedet.geometry import boxes_to_corners, polygon_iou
from remotedet.options import TrainOptions

BOTH = ("rgb", "tir")
GEOMETRY_ONLY = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "tir_contrast": 0}


def marked_frame(box):
    pixels = np.zeros((128, 160, 4), np.uint8)
    corners = boxes_to_corners(np.array([box]))[0]
    cv2.fillConvexPoly(pixels, ((corners - 0.5) * 16).round().astype(np.int32), (255,) * 4, shift=4)
    return Labelled(pixels, np.array([box]), np.array([3]))


@pytest.mark.parametrize("pieces", [1, 4])
def test_a_marker_stays_coincident_and_inside_its_box(pieces):
    options, checked = TrainOptions(degrees=180, zoom=0.5, translate=0.2, hsv_v=0.1, tir_contrast=0.1), 0
    frame = marked_frame([70, 60, 8, 4, 0.4])._replace(boxes=np.array([[70, 60, 16, 12, 0.4]]))
    for seed in range(60):
        sample = augment([frame] * pieces, (160, 128), BOTH, options, np.random.default_rng(seed))
        bright = sample.pixels > 200
        assert (sample.pixels[bright[..., 0], 3] > 150).all()
        assert (sample.pixels[bright[..., 3], 0] > 150).all()
        for x, y in sample.boxes[:, :2].astype(int):
            assert bright[max(y - 5, 0) : y + 6, max(x - 5, 0) : x + 6].any((0, 1)).all()
            checked += 1
        assert (sample.classes == 3).all()
    assert checked >= 50


@pytest.mark.parametrize("sides", [(44, 18), (30, 30)])
def test_boxes_and_squares_turn_with_the_pixels(sides):
    options, frame = TrainOptions(degrees=180, **GEOMETRY_ONLY), marked_frame([80, 64, *sides, 0.7])
    for seed in range(30):
        sample = augment([frame], (160, 128), BOTH, options, np.random.default_rng(seed))
        points = np.argwhere(sample.pixels[..., 3] > 200)[:, ::-1].astype(np.float32) + 0.5
        seen = cv2.boxPoints(cv2.minAreaRect(points))
        assert polygon_iou(seen[None], boxes_to_corners(sample.boxes))[0, 0] > 0.88
        assert points.mean(0) == pytest.approx(sample.boxes[0, :2], abs=0.35)


def test_a_tiny_box_is_not_lost():
    sample = augment([marked_frame([80, 64, 2.6, 1.3, 0])], (160, 128), BOTH, TrainOptions(), np.random.default_rng(0))
    assert sample.boxes[:, 3].tolist() == [2]


def test_a_cut_never_turns_the_angle():
    trimmed = trim_to_window(np.array([[2.0, 50, 30, 20, 0], [50, 50, 30, 20, 1]]), np.array([100, 100]))
    np.testing.assert_allclose(trimmed, [[8.5, 50, 17, 20, 0], [50, 50, 30, 20, 1]], atol=1e-6)


@pytest.mark.parametrize(("jitter", "changed"), [({"hsv_v": 0.4}, [1, 1, 1, 0]), ({"tir_contrast": 0.4}, [0, 0, 0, 1])])
def test_photometric_changes_keep_to_their_modality(jitter, changed):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 4), np.uint8)
    still = GEOMETRY_ONLY | {"degrees": 0, "zoom": 0, "translate": 0, "fliplr": 0, "flipud": 0}
    frame = Labelled(pixels, np.empty((0, 5)), np.empty(0, int))
    sample = augment([frame], (64, 64), BOTH, TrainOptions(**still | jitter), np.random.default_rng(1))
    assert (sample.pixels != pixels).any((0, 1)).tolist() == changed


@pytest.mark.parametrize("change", [(0, 1, 1), (0.02, 1.6, 0.7), (0.97, 0.4, 1.4), (0.5, 1, 1)])
def test_colour_jitter_follows_colorsys(change):
    turn, saturate, brighten = change
    colours = np.vstack([np.random.default_rng(0).integers(0, 256, (500, 3)), [[0] * 3, [9] * 3, [255, 255, 0]]])
    planes = colours.T.astype(np.uint8, order="C")
    shift_hsv(*planes, *np.float32(change))
    hsv = (colorsys.rgb_to_hsv(*colour / 255) for colour in colours)
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, min(s * saturate, 1), min(v * brighten, 1)) for h, s, v in hsv]
    np.testing.assert_allclose(planes.T, np.array(expected) * 255, atol=0.51)


@pytest.mark.parametrize(("levels", "rate"), [((50, 200), 0.25), ((10, 90), 0)])
def test_thermal_alone_is_inverted_and_only_on_a_mid_grey_ground(levels, rate):
    options, random = TrainOptions(tir_invert=0.25, hsv_v=0), np.random.default_rng(0)
    canvases = np.broadcast_to(np.uint8(levels).repeat(8)[:, None], (400, 1, 16, 4)).copy()
    for canvas in canvases:
        jitter(canvas, ("rgb", "tir"), options, random)
    np.testing.assert_allclose((canvases[:, 0, 0] > canvases[:, 0, 8]).mean(0), [0, 0, 0, rate], atol=0.06)


def test_balance_shows_a_rare_class_more_often(tiny_data):
    samples = load_split(load_data_spec(tiny_data), "train", BOTH, "tir")
    for sample in samples:
        sample.labels.classes[:] = 0
    samples[0].labels.classes[0] = 1
    shown = []
    for balance in (0, 1):
        data = TrainingSet(samples, BOTH, 0, 32, TrainOptions(imgsz=(64, 64), balance=balance))
        shown.append(sum(data.draw(epoch, 1).classes.sum() for epoch in range(90)))
    assert shown[1] > 3 * shown[0] > 0
