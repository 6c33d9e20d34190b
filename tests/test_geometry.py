import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import shapely

from remotedet.geometry import (
    boxes_to_corners,
    canonical_boxes,
    corners_to_boxes,
    order_corners,
    polygon_iou,
)

ORDERS = [list(order) for order in itertools.permutations(range(4))]


def corners_of(x, y, width, height, degrees):
    return boxes_to_corners([[x, y, width, height, math.radians(degrees)]])


def shapely_iou(first, second):
    first, second = shapely.polygons(first)[:, None], shapely.polygons(second)[None]
    shared = shapely.area(shapely.intersection(first, second))
    return shared / (shapely.area(first) + shapely.area(second) - shared)


@pytest.fixture(params=["anywhere", "on a coarse grid"])
def quadrilaterals(request):
    """Simple ones of both directions, many concave. On the grid they share corners and sides."""
    random = np.random.default_rng(0)
    anywhere = request.param == "anywhere"
    corners = random.uniform(0, 50, (200, 4, 2)) if anywhere else random.integers(0, 6, (200, 4, 2)) * 10.0
    corners = corners[shapely.is_valid(shapely.polygons(corners))]
    polygons = shapely.polygons(corners)
    assert np.sum(shapely.area(polygons) < 0.99 * shapely.area(shapely.convex_hull(polygons))) > 10
    return corners


def test_angles_and_corners_run_clockwise_in_an_image():
    np.testing.assert_allclose(corners_of(10, 20, 4, 2, 0)[0], [[8, 19], [12, 19], [12, 21], [8, 21]])
    first, second = corners_of(0, 0, 10, 2, 30)[0, :2]
    np.testing.assert_allclose(second - first, [10 * math.sqrt(3) / 2, 5])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((50, 50, 40, 20, 0), (50, 58, 40, 20, 0), 0.4286),
        ((50, 50, 20, 20, 0), (50, 50, 20, 20, 45), 0.7071),
        ((50, 50, 60, 20, 89), (50, 50, 60, 20, -89), 0.9447),
        ((50, 50, 40, 20, 33), (50, 50, 40, 20, 33), 1),
        ((50, 50, 40, 20, 0), (90, 50, 40, 20, 0), 0),
        ((4e6, 5e6, 4, 2, 10), (4e6, 5e6, 2, 1, 10), 0.25),
    ],
)
def test_known_iou(first, second, expected):
    assert polygon_iou(corners_of(*first), corners_of(*second)).item() == pytest.approx(expected, abs=3e-4)


def test_iou_matches_shapely(quadrilaterals):
    first, second = quadrilaterals[:40], quadrilaterals[10:]
    np.testing.assert_allclose(polygon_iou(first, second), shapely_iou(first, second), atol=1e-12)


def test_fitted_rectangle_is_the_smallest_around_the_corners(quadrilaterals):
    boxes, polygons = corners_to_boxes(quadrilaterals), shapely.polygons(quadrilaterals)
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], shapely.area(shapely.oriented_envelope(polygons)), rtol=2e-4)
    assert shapely.contains(shapely.buffer(shapely.polygons(boxes_to_corners(boxes)), 1e-4), polygons).all()


def test_fitted_rectangle_does_not_depend_on_corner_order(quadrilaterals):
    expected = boxes_to_corners(corners_to_boxes(quadrilaterals))
    for order in ORDERS:
        fitted = boxes_to_corners(corners_to_boxes(quadrilaterals[:, order]))
        np.testing.assert_allclose(polygon_iou(fitted, expected).diagonal(), 1, atol=1e-6)


@pytest.mark.parametrize(("degrees", "expected"), [(-90, -90), (0, 0), (37, 37), (89.9, 89.9), (90, -90)])
def test_corners_in_any_order_give_the_same_box(degrees, expected):
    boxes = corners_to_boxes(corners_of(300, 200, 60, 20, degrees)[0][ORDERS])
    np.testing.assert_allclose(boxes, [[300, 200, 60, 20, math.radians(expected)]] * 24, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("degrees", [-90, -60, -45, 0, 30, 45, 80])
def test_squares_keep_their_angle(degrees, dtype):
    box = corners_to_boxes(corners_of(300, 200, 20, 20, degrees).astype(dtype))[0]
    np.testing.assert_allclose(box, [300, 200, 20, 20, math.radians(degrees)], atol=1e-4)


def test_degenerate_corners_have_zero_sides_and_no_overlap():
    corners = [[[5, 7]] * 4, [[0, 0], [3, 4], [6, 8], [3, 4]]]
    np.testing.assert_allclose(corners_to_boxes(corners), [[5, 7, 0, 0, 0], [3, 4, 10, 0, math.atan2(4, 3)]], atol=1e-9)
    assert not polygon_iou(corners, corners).any()
    assert not polygon_iou(corners_of(5, 5, 40, 20, 0), corners).any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_corners_that_are_not_finite_overlap_nothing(value):
    sound = corners_of(5, 5, 40, 20, 10)
    broken = np.repeat(sound, 8, axis=0)
    broken.reshape(8, 8)[range(8), range(8)] = value
    assert not polygon_iou(broken, sound).any()
    assert not polygon_iou(sound, broken).any()


def test_canonical_boxes_are_the_same_rectangles_and_stay_in_range_in_float32():
    random = np.random.default_rng(0)
    near_limits = np.add.outer(np.arange(-4, 5) * math.pi / 2, [-2e-6, -1e-7, -1e-16, 0, 1e-16, 1e-7]).ravel()
    angles = np.r_[near_limits, near_limits, random.uniform(-10, 10, 50)]
    boxes = np.c_[random.uniform(5, 50, (len(angles), 4)), angles]
    original = boxes.copy()
    result = canonical_boxes(boxes)
    np.testing.assert_array_equal(boxes, original)
    np.testing.assert_allclose(shapely_iou(boxes_to_corners(boxes), boxes_to_corners(result)).diagonal(), 1, atol=1e-4)
    assert (result[:, 2] >= result[:, 3]).all()
    single = result[:, 4].astype(np.float32)
    assert all(-math.pi / 2 <= angle < math.pi / 2 for angle in single.tolist())
    assert all(-90 <= angle < 90 for angle in np.degrees(single).tolist())


def test_bow_ties_are_untangled():
    tangled = np.random.default_rng(0).uniform(0, 50, (300, 4, 2))
    ordered = order_corners(tangled)
    assert not shapely.is_valid(shapely.polygons(tangled)).all()
    assert shapely.is_valid(shapely.polygons(ordered)).all()
    assert shapely.is_ccw(shapely.linearrings(ordered)).all()  # to shapely, y points up
    np.testing.assert_array_equal(np.sort(ordered, axis=1), np.sort(tangled, axis=1))


def test_ordering_keeps_the_shape_of_simple_quadrilaterals(quadrilaterals):
    ordered = order_corners(quadrilaterals)
    assert shapely.equals(shapely.polygons(ordered), shapely.polygons(quadrilaterals)).all()
    np.testing.assert_array_equal(ordered[:, 0], quadrilaterals[:, 0])


def test_empty_input():
    assert boxes_to_corners([]).shape == order_corners([]).shape == (0, 4, 2)
    assert corners_to_boxes([]).shape == canonical_boxes([]).shape == (0, 5)
    assert polygon_iou([], corners_of(0, 0, 4, 2, 0)).shape == (0, 1)


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match=r"\(N, 5\)"):
        boxes_to_corners(np.zeros((5, 4)))
    with pytest.raises(ValueError, match=r"\(N, 4, 2\)"):
        corners_to_boxes(np.zeros((8, 5)))


def test_any_array_type_shares_one_compiled_kernel():
    from remotedet.geometry.boxes import _boxes_to_corners

    boxes = np.ones((6, 5))
    for variant in (
        boxes.astype(np.float32),
        boxes[::2],
        boxes.T.copy().T,
        np.frombuffer(boxes.tobytes()).reshape(6, 5),
    ):
        boxes_to_corners(variant)
    assert len(_boxes_to_corners.signatures) == 1


def test_geometry_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, remotedet.geometry; sys.exit('torch' in sys.modules)"], check=True
    )
