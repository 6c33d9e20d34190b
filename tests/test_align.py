import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from videos import write_video

from remotedet.data.registration.offset import measure_offset
from remotedet.engine.aligner import align
from remotedet.errors import UserError


def synthetic_pair(seed, size=(640, 480)):
    """The same shapes in both, with brightnesses that have nothing to do with each other."""
    random, unit = np.random.default_rng(seed), size[0] / 640
    rgb, tir = np.full((*size[::-1], 3), 110, np.uint8), np.full(size[::-1], 110, np.uint8)
    for _ in range(500):
        box = random.uniform(0, size), random.uniform(6, 50, 2) * unit, random.uniform(0, 180)
        corners = cv2.boxPoints(box).astype(np.int32)
        cv2.fillConvexPoly(rgb, corners, random.integers(20, 235, 3).tolist())
        cv2.fillConvexPoly(tir, corners, int(random.integers(20, 235)))
    return rgb, cv2.GaussianBlur(tir, (0, 0), unit)


def similarity(zoom, degrees, tir_centre, rgb_centre):
    """From thermal to RGB pixels."""
    matrix = np.vstack([cv2.getRotationMatrix2D(tir_centre, degrees, zoom), (0, 0, 1)])
    matrix[:2, 2] += np.subtract(rgb_centre, tir_centre)
    return matrix


def seen_through(picture, truth, size):
    return cv2.warpPerspective(picture, truth, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def carried(points, matrix):
    return cv2.perspectiveTransform(np.array([points], float), np.array(matrix, float))[0]


def errors(rig_file, truth):
    """In RGB pixels, over a grid of the common view."""
    rig = yaml.safe_load(Path(rig_file).read_text())
    grid = np.stack(np.meshgrid(*(np.linspace(0, side, 33) for side in rig["tir_size"])), -1).reshape(-1, 2)
    right, found = carried(grid, truth), carried(grid, rig["homography"])
    return np.linalg.norm(found - right, axis=1)[((right >= 0) & (right <= rig["rgb_size"])).all(1)]


@pytest.mark.parametrize(
    ("rgb_size", "tir_size", "truth", "tolerance"),
    [
        ((640, 480), (640, 480), similarity(1 / 1.5, 3, (320, 240), (360, 200)), 0.5),
        ((640, 480), (640, 480), similarity(1.5, -3, (320, 240), (280, 280)), 0.5),
        ((1920, 1080), (320, 256), similarity(2.2, 1, (160, 128), (1000, 500)), 1),  # a wide RGB camera
        ((1200, 900), (640, 512), similarity(4.5, -1, (320, 256), (560, 480)), 2),  # a zoom lens
        ((960, 540), (320, 256), np.array([[3, 0, 8], [0, 2.1, -5], [0, 0, 1]]), 1),  # squeezed pixels
        ((640, 480), (640, 480), np.array([[1, 0.03, 5], [0.01, 1.02, -9], [9e-5, 6e-5, 1]]), 0.5),
    ],
)
def test_a_known_rig_is_recovered(rgb_size, tir_size, truth, tolerance):
    rgb, heat = synthetic_pair(0, rgb_size)
    rig = align(rgb=rgb, tir=seen_through(heat.astype(np.uint16) * 5 + 7000, truth, tir_size))
    assert errors(rig, truth).max() < tolerance
    assert cv2.imread(str(rig.with_name("overlay.jpg"))).std() > 20


def test_a_thermal_camera_out_of_focus_is_not_drawn_aside():
    rgb, heat = (picture[400:900, 600:1200] for picture in synthetic_pair(0, (2000, 1500)))
    truth = similarity(1.14, 1, (160, 128), (300, 300))
    assert errors(align(rgb=rgb, tir=seen_through(heat, truth, (320, 256))), truth).max() < 1


def test_a_distorting_lens_is_fitted_over_the_whole_view():
    rgb, heat = synthetic_pair(0)
    grid = np.indices((640, 480), np.float32).T
    outwards = (grid - (320, 240)) / 400
    true = np.float32(grid + 22 * outwards * (np.square(outwards).sum(2, keepdims=True) - 0.5))  # a barrel
    rig = yaml.safe_load(align(rgb=rgb, tir=cv2.remap(heat, true, None, cv2.INTER_LINEAR)).read_text())
    spots, true = (each[::16, ::16].reshape(-1, 2) for each in (grid, true))
    found, best = (carried(spots, matrix) - true for matrix in (rig["homography"], cv2.findHomography(spots, true)[0]))
    assert np.sqrt(np.mean(found**2)) < 1.2 * np.sqrt(np.mean(best**2))


def test_two_videos_are_sampled_at_the_same_moments(capsys):
    truth = similarity(1.6, 2, (80, 64), (170, 110))
    rgb, heat = zip(*(synthetic_pair(seed, (640, 480)) for seed in range(4)), strict=True)
    write_video("rgb.mp4", [rgb[0][:240, :320] * 0, *(each[:240, :320] for each in rgb[1:3])], rate=1)
    write_video("tir.mp4", [seen_through(each, truth, (160, 128)) for each in (heat[3], *heat[:3])], rate=1)
    assert errors(align(rgb="rgb.mp4", tir="tir.mp4", tir_delay=1), truth).max() < 1
    assert "Pair 1 of 3 is left out" in capsys.readouterr().err
    with pytest.raises(UserError, match="two videos, or images"):
        align(rgb="rgb.mp4", tir=heat[0])


def test_a_dark_a_mismatched_and_a_damaged_pair_do_no_harm(capsys):
    truth = similarity(1.2, 2, (320, 240), (300, 250))
    (rgb, heat), (other_rgb, other_heat) = synthetic_pair(1), synthetic_pair(2)
    pairs = {"good": (rgb, heat), "dark": (rgb * 0, other_heat), "mixed": (other_rgb, heat), "cut": (rgb, heat)}
    pairs["tinted"] = rgb, other_rgb
    for name, (colour, grey) in pairs.items():
        cv2.imwrite(f"{name}_rgb.png", colour)
        cv2.imwrite(f"{name}_ir.png", seen_through(grey, truth, (640, 480)))
    Path("cut_ir.png").write_bytes(Path("cut_ir.png").read_bytes()[:500])
    assert errors(align(rgb=".", tir="."), truth).max() < 0.5
    told = capsys.readouterr()
    assert "similarity, from 1 of 3 pairs" in told.out
    assert all(name in told.err for name in ("dark_rgb", "mixed_rgb", "cut_ir", "tinted_ir"))
    assert "good" not in told.err


def test_unrelated_pictures_fail_and_leave_nothing():
    band = {"borderType": cv2.BORDER_CONSTANT, "value": (255, 255, 255)}  # which matches, and must not count
    rgb, tir = (cv2.copyMakeBorder(synthetic_pair(seed)[seed], 60, 60, 60, 60, **band) for seed in (0, 1))
    for pair in ((rgb, tir), (rgb[:3, :2], tir[:1, :1])):
        with pytest.raises(UserError, match=r"Registration failed.*points="):
            align(rgb=pair[0], tir=pair[1])
    assert not Path("runs").exists()


def test_pairs_of_several_sizes_and_a_missing_camera_are_refused():
    rgb, tir = synthetic_pair(0, (64, 48))
    with pytest.raises(UserError, match="one size of frame"):
        align(rgb=[rgb, rgb[:40]], tir=[tir, tir])
    with pytest.raises(UserError, match="needs rgb= and tir="):
        align(rgb=rgb)


SPOTS = [(20, 30), (290, 25), (300, 220), (35, 230), (150, 120), (90, 180), (240, 90)]
BLANK = {"rgb": np.zeros((1080, 1920, 3), np.uint8), "tir": np.zeros((256, 320), np.uint8)}
TURNED = similarity(3, 90, (160, 128), (960, 540))


def point_rows(truth, spots=SPOTS):
    return np.hstack([carried(spots, truth), spots])


@pytest.mark.parametrize(
    ("truth", "model"),
    [
        (TURNED, "similarity"),
        (np.array([[-3, 0, 1400], [0, 3, 100], [0, 0, 1]]), "affine"),  # through a mirror
        (np.array([[3, 0.1, 400], [0, 3, 100], [3e-4, 1e-4, 1]]), "homography"),
    ],
)
def test_points_give_the_simplest_model_that_fits(truth, model, capsys):
    np.savetxt("points.txt", point_rows(truth))
    assert errors(align(**BLANK, points="points.txt"), truth).max() < 0.01
    assert model in capsys.readouterr().out


def test_clicked_points_from_a_spreadsheet(capsys):
    rows = point_rows(TURNED) + np.random.default_rng(0).uniform(-1, 1, (len(SPOTS), 4))
    table = "tir_x;tir_y;RGB_x;RGB_y\r\n" + "".join(f"{c:.0f};{d:.0f};{a:.0f};{b:.0f}\r\n" for a, b, c, d in rows)
    Path("points.csv").write_bytes(table.encode("utf-8-sig"))
    assert errors(align(**BLANK, points="points.csv"), TURNED).max() < 4
    assert "similarity" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (point_rows(TURNED)[:3], "has 3 matching points"),
        (point_rows(TURNED)[:, :3], "line 1: it has 3 values"),
        (point_rows(TURNED)[:, [2, 3, 0, 1]], "line 1: tir_x is .* outside"),
        (point_rows(TURNED, [(step * 40, step * 30) for step in range(1, 7)]), "on one line"),
        (point_rows(TURNED) + np.outer(np.arange(7) == 2, (90, 0, 0, 0)), "Check line 3"),
    ],
)
def test_faulty_points_are_named(rows, message):
    np.savetxt("points.txt", rows)
    with pytest.raises(UserError, match=message):
        align(**BLANK, points="points.txt")


def test_numpys_header_names_the_columns_and_comments_are_passed_over():
    np.savetxt("points.txt", np.roll(point_rows(TURNED), 2, 1), header="tir_x tir_y rgb_x rgb_y", footer="by the gate")
    assert errors(align(**BLANK, points="points.txt"), TURNED).max() < 0.01


@pytest.mark.parametrize(("row", "message"), [("#N/A,#N/A,5,5", "'#N/A' is not a"), ("1,5;2,5;5;5", "decimal comma")])
def test_a_spreadsheets_faulty_row_is_not_passed_over(row, message):
    np.savetxt("points.txt", point_rows(TURNED), footer=row, comments="")
    with pytest.raises(UserError, match=f"line 8: .*{message}"):
        align(**BLANK, points="points.txt")


def test_the_offset_of_a_pair():
    rgb, tir = synthetic_pair(0)
    grey, moved = cv2.cvtColor(rgb, cv2.COLOR_BGR2GRAY), np.roll(tir, (-4, 11), (0, 1))
    assert measure_offset(grey, moved) == pytest.approx((11, -4), abs=0.3)
    assert measure_offset(grey, synthetic_pair(1)[1]) is None
    assert measure_offset(grey * 0, tir) is None
    assert measure_offset(grey[:1, :2], tir[:1, :2]) is None


def test_real_pairs_with_their_border_are_recovered_and_strangers_are_not(shared):
    folder, truth = shared / "data/dronevehicle/train", similarity(1.3, -2.5, (420, 356), (450, 330))
    rgb, tir = (
        [cv2.imread(str(folder / f"{name}/0000{n}.jpg")) for n in (1, 2, 4)] for name in ("trainimg", "trainimgr")
    )
    rig = align(rgb=rgb, tir=[seen_through(each, truth, (840, 712)) for each in tir])
    assert errors(rig, truth).max() < 3
    with pytest.raises(UserError, match="failed"):
        align(rgb=rgb[0], tir=tir[1])


def test_a_real_zoom_camera_with_false_colour_thermal_needs_no_torch(shared):
    files = [f"{key}={shared}/data/cameras/DJI_0003_{letter}.JPG" for key, letter in (("rgb", "Z"), ("tir", "T"))]
    script = "import sys; from remotedet.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "align", *files], check=True)
    matrix = yaml.safe_load(Path("runs/align/align/rig.yaml").read_text())["homography"]
    # The middles of the transformer and of the wall's window, model-labelled on thumbnails of each picture.
    found = carried([(313, 218), (146, 428)], matrix)
    assert np.abs(found - [(2615, 1620), (1565, 2970)]).max() < 50
