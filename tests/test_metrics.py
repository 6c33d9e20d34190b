import json
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from remotedet.geometry import boxes_to_corners, corners_to_boxes
from remotedet.metrics import Scorer, matching
from remotedet.metrics.plots import save_score_plots

NAMES = ["car", "truck", "bus"]
CAR, ELSEWHERE, NOWHERE = [50, 50, 40, 20, 0], [150, 50, 40, 20, 0], [250, 50, 40, 20, 0]


def score_images(images, names=NAMES):
    scorer = Scorer(names)
    for image in images:
        scorer.add(*image)
    return scorer.result()


def score(detections, objects, names=NAMES):
    """One image, from rows of (box, confidence, class) and of (box, class, difficult)."""
    detected, labelled = (list(zip(*rows, strict=True)) or [[], [], []] for rows in (detections, objects))
    return score_images([(*detected, boxes_to_corners(labelled[0]), *labelled[1:])], names)


def crowded_images(difficult_share, decimals):
    """Overlapping free quadrilaterals, with duplicates, wrong classes and near misses."""
    random, images = np.random.default_rng(0), []
    for objects, detections in [(15, 50)] * 6 + [(4, 0), (0, 5)]:
        sides = random.uniform([30, 14], [60, 25], (15, 2))
        truth = np.c_[random.uniform(0, 150, (15, 2)), sides, random.uniform(-0.5, 0.5, 15)]
        classes, aims = random.integers(0, 3, 15), random.integers(0, 15, detections)
        boxes = truth[aims] + random.normal(0, [3, 3, 2, 1, 0.1], (detections, 5))
        guesses = np.where(random.random(detections) < 0.8, classes[aims], 0)
        corners = boxes_to_corners(truth) + random.uniform(-2, 2, (15, 4, 2))
        difficult = (random.random(objects) < difficult_share) * random.integers(1, 3, objects)
        confidences = random.random(detections).round(decimals)
        images.append((boxes, confidences, guesses, corners[:objects], classes[:objects], difficult))
    return images


def test_official_figures_on_real_dota_detections(shared):
    folder = shared / "data" / "dota-scoring"
    names = sorted(path.stem.removeprefix("Task1_") for path in (folder / "detections").iterdir())
    files = [np.loadtxt(folder / "detections" / f"Task1_{name}.txt", str) for name in names]
    images = []
    for stem in ("P0019", "P0007", "P0003", "P0004"):  # the detection files' order, which settles ties
        found = [rows[rows[:, 0] == stem, 1:].astype(float) for rows in files]
        classes, found = np.repeat(range(len(names)), [len(rows) for rows in found]), np.concatenate(found)
        lines = (folder / "truth" / f"{stem}.txt").read_text().splitlines()
        truth = np.array([line.split() for line in lines if len(line.split()) == 10])
        labels = truth[:, :8].astype(float), [names.index(name) for name in truth[:, 8]], truth[:, 9].astype(int)
        images.append((found[:, 1:].reshape(-1, 4, 2), found[:, 0], classes, *labels))
    scores = score_images(images, names)
    assert scores.map50_voc07 == pytest.approx(0.714577, abs=1e-6)
    assert scores.map50 == pytest.approx(0.741352, abs=1e-6)


def test_agrees_with_an_independent_scorer(shared, tmp_path):
    images = crowded_images(difficult_share=0.2, decimals=1)
    (tmp_path / "truth").mkdir()
    for stem, (boxes, confidences, classes, *truth) in enumerate(images):
        for corners, confidence, index in zip(boxes_to_corners(boxes), confidences, classes, strict=True):
            with (tmp_path / f"Task1_{NAMES[index]}.txt").open("a") as file:
                print(stem, confidence, *corners.ravel(), file=file)
        with (tmp_path / "truth" / f"{stem}.txt").open("w") as file:
            for corners, index, difficult in zip(*truth, strict=True):
                print(*corners.ravel(), NAMES[index], difficult, file=file)
    command = [sys.executable, shared / "tools" / "score.py", tmp_path, tmp_path / "truth"]
    expected = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    scores = score_images(images)
    assert 0.2 < scores.map50 < 0.9
    assert scores.map50 == pytest.approx(expected["voc12"], abs=1e-6)
    assert scores.map50_voc07 == pytest.approx(expected["voc07"], abs=1e-6)


def test_probiou_agrees_with_the_ultralytics_validator():
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, batch_probiou

    images, rows = crowded_images(difficult_share=0, decimals=9), []
    validator = SimpleNamespace(iouv=torch.tensor([0.5]))
    for boxes, confidences, classes, corners, truth_classes, _ in images:
        order = np.argsort(-confidences)
        overlap = batch_probiou(corners_to_boxes(corners).astype(np.float32), boxes[order].astype(np.float32))
        hits = BaseValidator.match_predictions(
            validator, torch.tensor(classes[order]), torch.tensor(truth_classes), overlap
        )
        rows.append((hits.numpy(), confidences[order], classes[order], truth_classes))
    expected = ap_per_class(*map(np.concatenate, zip(*rows, strict=True)))[5]
    assert score_images(images).map50_probiou == pytest.approx(expected.mean(), abs=1e-9)


def test_a_large_scene_scores_the_same_in_slices(monkeypatch):
    images = crowded_images(difficult_share=0.2, decimals=1)
    whole = score_images(images)
    monkeypatch.setattr(matching, "PAIRS_AT_ONCE", 100)
    sliced = score_images(images)
    assert sliced.as_dict() == whole.as_dict()
    np.testing.assert_array_equal(sliced.confusion, whole.confusion)


def test_a_box_shifted_across_its_short_side_is_a_hit_only_for_probiou():
    scores = score([([50, 58, 40, 20, 0], 0.9, 0)], [(CAR, 0, 0)])
    assert scores.map50 == 0
    assert scores.map50_probiou > 0.99


def test_an_iou_of_exactly_the_threshold_is_a_miss():
    for angle in np.linspace(-1.5, 1.5, 20):
        assert score([([50, 50, 20, 20, angle], 0.9, 0)], [([50, 50, 40, 20, angle], 0, 0)]).map50 == 0


def test_ap50_95_counts_the_thresholds_passed():
    assert score([([50, 50, 40 * 0.72, 20, 0], 0.9, 0)], [(CAR, 0, 0)]).map50_95 == pytest.approx(0.5)


def test_truth_is_the_quadrilateral_and_not_its_rectangle():
    dart = [[[30, 40], [70, 40], [45, 48], [30, 60]]]
    assert score_images([(corners_to_boxes(dart), [0.9], [0], dart, [0], [0])]).map50 == 0


@pytest.mark.parametrize("flag", [1, 2, True])
@pytest.mark.parametrize("times_detected", [0, 1, 2])
def test_difficult_objects_are_neither_hit_nor_missed(flag, times_detected):
    scores = score([(ELSEWHERE, 0.9, 0)] * times_detected + [(CAR, 0.5, 0)], [(CAR, 0, 0), (ELSEWHERE, 0, flag)])
    without = score([(CAR, 0.5, 0)], [(CAR, 0, 0)])
    assert scores.as_dict() == without.as_dict()
    np.testing.assert_array_equal(scores.confusion, without.confusion)


def test_ties_rank_in_the_order_added():
    hit, false_alarm = (CAR, 0.5, 0), (NOWHERE, 0.5, 0)
    assert score([hit, false_alarm], [(CAR, 0, 0)]).map50 == 1
    assert score([false_alarm, hit], [(CAR, 0, 0)]).map50 == 0.5


def test_means_cover_the_classes_that_have_truth():
    scores = score([(CAR, 0.9, 0), (NOWHERE, 0.9, 2)], [(CAR, 0, 0), (ELSEWHERE, 1, 0)], dict(enumerate(NAMES)))
    assert list(scores.per_class) == ["car", "truck"]
    assert scores.map50 == 0.5


def test_precision_recall_and_confusion_leave_out_faint_detections():
    faint = [350, 50, 40, 20, 0]
    scores = score(
        [(CAR, 0.9, 0), (ELSEWHERE, 0.8, 0), (NOWHERE, 0.7, 0), (faint, 0.1, 0)],
        [(CAR, 0, 0), (ELSEWHERE, 1, 0), (faint, 0, 0)],
    )
    assert scores.per_class["car"]["precision"] == pytest.approx(1 / 3)
    assert scores.per_class["car"]["recall"] == 0.5
    assert scores.confusion.tolist() == [[1, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("detections", [[], [(CAR, 0.9, 0)]])
@pytest.mark.parametrize("objects", [[], [(ELSEWHERE, 0, 0)], [(CAR, 0, 1)]])
def test_nothing_found_scores_zero(detections, objects):
    scores = score(detections, objects)
    figures = json.loads(json.dumps(scores.as_dict(), allow_nan=False))
    assert [figures[key] for key in ("map50", "map50_voc07", "map50_95", "map50_probiou")] == [0, 0, 0, 0]
    assert "nan" not in scores.table()


def test_the_table_names_each_rule():
    lines = [line.split() for line in score([(CAR, 0.9, 0)], [(CAR, 0, 0)]).table().splitlines()]
    assert list(zip(*(line[-4:] for line in lines[:4]), strict=True)) == [
        ("AP50", "polygon", "area", "1.0000"),
        ("AP50", "polygon", "11-point", "1.0000"),
        ("AP50-95", "polygon", "area", "1.0000"),
        ("AP50", "ProbIoU", "Ultralytics", "0.9950"),
    ]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (([CAR], [0.9], [3], [], [], []), "class ids"),
        (([], [], [], boxes_to_corners([CAR]), [-1], [0]), "class ids"),
        (([CAR], [np.nan], [0], [], [], []), "finite"),
        (([CAR], [0.9, 0.8], [0], [], [], []), "each detection"),
        (([], [], [], boxes_to_corners([CAR]), [0], []), "each labelled object"),
    ],
)
def test_inconsistent_input_is_refused(image, message):
    with pytest.raises(ValueError, match=message):
        score_images([image])


@pytest.mark.parametrize("objects", [[], [(CAR, 0, 0), (ELSEWHERE, 1, 0)]])
def test_plots_take_any_class_name(tmp_path, objects):
    save_score_plots(score([(CAR, 0.9, 0)], objects, [r"$\not{math$", "_hidden"]), tmp_path / "new")
    for name in ("pr_curve.png", "confusion_matrix.png"):
        assert cv2.imread(str(tmp_path / "new" / name)).std() > 0
