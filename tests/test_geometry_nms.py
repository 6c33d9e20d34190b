import math
import tracemalloc

import numpy as np
import pytest
import shapely

from remotedet.geometry import boxes_to_corners, polygon_iou, polygon_nms


def candidates(count, field):
    random = np.random.default_rng(0)
    sides = random.uniform([20, 8], [60, 25], (count, 2))
    boxes = np.c_[random.uniform(0, field, (count, 2)), sides, random.uniform(-1.57, 1.57, count)]
    boxes[::50, 2:4] *= 4
    return boxes, random.random(count).round(1), random.integers(0, 2, count)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.4, 0.7])
def test_nms_matches_a_plain_loop_over_shapely(threshold):
    boxes, scores, classes = candidates(300, 120)
    polygons, expected = shapely.polygons(boxes_to_corners(boxes)), []
    for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        rivals = polygons[[other for other in expected if classes[other] == classes[index]]]
        shared = shapely.area(shapely.intersection(polygons[index], rivals))
        if not np.any(shared / (polygons[index].area + shapely.area(rivals) - shared) > threshold):
            expected.append(index)
    assert polygon_nms(boxes, scores, classes, threshold, 2000).tolist() == expected
    assert polygon_nms(boxes, scores, classes, threshold, 3).tolist() == expected[:3]


def test_vehicles_parked_side_by_side_on_a_diagonal_both_survive():
    shift = 22 / math.sqrt(2)
    boxes = [[100, 100, 100, 20, math.pi / 4], [100 - shift, 100 + shift, 100, 20, math.pi / 4]]
    assert polygon_nms(boxes, [0.8, 0.9], [0, 0], 0.0, 10).tolist() == [1, 0]


def test_a_suppressed_box_suppresses_nothing():
    boxes = [[x, 0, 40, 20, 0] for x in (0, 15, 30)]
    assert polygon_nms(boxes, [0.9, 0.8, 0.7], [0, 0, 0], 0.4, 10).tolist() == [0, 2]


def test_boxes_that_are_not_finite_are_dropped():
    boxes = [[np.nan, 0, 4, 2, 0], [0, 0, np.inf, 2, 0], [0, 0, 4, 2, 0], [0, 0, 4, 2, 0]]
    assert polygon_nms(boxes, [0.9, 0.8, np.nan, 0.1], [0] * 4, 0.4, 10).tolist() == [3]


def test_no_candidates():
    kept = polygon_nms(np.empty((0, 5)), [], [], 0.4, 10)
    assert kept.shape == (0,)
    assert kept.dtype == np.int64


def test_lengths_must_agree():
    with pytest.raises(ValueError, match="2 boxes"):
        polygon_nms(np.ones((2, 5)), [0.5], [0, 0], 0.4, 10)


def test_thirty_thousand_candidates_need_little_memory():
    boxes, scores, classes = candidates(30_000, 640)
    polygon_nms(boxes[:2], scores[:2], classes[:2], 0.4, 2000)  # compiles outside the measurement
    tracemalloc.start()
    kept = polygon_nms(boxes, scores, classes, 0.4, 2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(kept) == 2000
    assert peak < 20e6
    corners = boxes_to_corners(boxes[kept[classes[kept] == 0]])
    assert np.triu(polygon_iou(corners, corners), 1).max() <= 0.4
