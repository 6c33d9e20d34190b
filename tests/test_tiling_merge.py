import cv2
import numpy as np
import pytest
import shapely

from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.data.tiling import Tiling
from remotedet.engine.tiled import TileMerger
from remotedet.geometry import boxes_to_corners, merge_tiles, polygon_iou
from remotedet.metrics import Scorer
from remotedet.options import DetectOptions

PAPER_SCALES = (0.5, 1.0, 1.5)
LEFT, RIGHT = (0, 0, 512, 512, 1), (312, 0, 824, 512, 1)


def tile_rows(corners, classes, size, tiling, random, noise):
    """Each tile finds the smallest rectangle around what it shows of each object. Noise is in its own pixels."""
    polygons, rows = shapely.polygons(corners), []
    for tile in tiling.tiles(size):
        parts = shapely.intersection(polygons, shapely.box(*tile[:4]))
        for index in np.flatnonzero(shapely.area(parts) > 0):
            centre, sides, degrees = cv2.minAreaRect(shapely.get_coordinates(parts[index]).astype(np.float32))
            error = random.normal(0, noise / tile.scale, 5) / (1, 1, 1, 1, max(sides))
            box = np.array([*centre, *sides, np.radians(degrees)]) + error
            rows.append([*box[:2], *np.abs(box[2:4]), box[4], random.uniform(0.3, 1), classes[index], *tile])
    return np.array(rows)


def as_if_detected(corners, classes, size, tiling, random, noise=0):
    rows = tile_rows(corners, classes, size, tiling, random, noise)
    boxes, sources = merge_tiles(rows[:, :5], rows[:, 5], rows[:, 6], rows[:, 7:], size, 0.4)
    return boxes, rows[sources, 5], rows[sources, 6]


def ious_of_objects_found_once(truth, size, tiling):
    corners = boxes_to_corners(truth)
    boxes, *_ = as_if_detected(corners, np.zeros(len(truth)), size, tiling, np.random.default_rng(0))
    assert len(boxes) == len(truth)
    return polygon_iou(corners, boxes_to_corners(boxes)).max(1)


@pytest.mark.parametrize(
    ("tiling", "noise", "least"),
    [
        (Tiling(1024, 200), 0, 0.99),
        (Tiling(512, 200), 0, 0.97),
        (Tiling(1024, 200, PAPER_SCALES), 0, 0.99),
        (Tiling(512, 200, PAPER_SCALES), 0, 0.97),
        (Tiling(256, 32), 0, 0.95),
        (Tiling(512, 200), 0.7, 0.95),
        (Tiling(1024, 200, PAPER_SCALES), 0.7, 0.95),
    ],
    ids=str,
)
def test_dota_boxes_survive_tiling(shared, tiling, noise, least):
    spec = load_data_spec(shared / "data/dota/data.yaml")
    scorer, random = Scorer(spec.names), np.random.default_rng(0)
    for sample in load_split(spec, "val", ["rgb"], "rgb"):
        labels = sample.labels
        found = as_if_detected(labels.corners, labels.classes, sample.size, tiling, random, noise)
        scorer.add(*found, labels.corners, labels.classes, labels.difficult)
    print(f"mAP50 {scorer.result().map50:.4f}")
    assert scorer.result().map50 >= least


@pytest.mark.parametrize("tiling", [Tiling(256, 100), Tiling(256, 40), Tiling(256, 100, PAPER_SCALES)], ids=str)
def test_dense_diagonal_neighbours_all_survive(tiling):
    along, across = np.mgrid[-2:3, -10:11].reshape(2, -1) * np.array([[104], [22]]) / np.sqrt(2)
    truth = [(400 + a - b, 400 + a + b, 100, 20, np.pi / 4) for a, b in zip(along, across, strict=True)]
    assert ious_of_objects_found_once(truth, (800, 800), tiling).min() > 0.8


@pytest.mark.parametrize("tiling", [Tiling(256, 64), Tiling(256, 0), Tiling(256, 64, PAPER_SCALES)], ids=str)
def test_objects_larger_than_the_overlap_are_joined(tiling):
    random, ious = np.random.default_rng(1), []
    for _ in range(25):
        box = [*random.uniform(412, 612, 2), random.uniform(150, 700), random.uniform(20, 140), random.uniform(-2, 2)]
        ious.append(ious_of_objects_found_once([box], (1024, 1024), tiling))
    assert np.min(ious) > 0.5
    assert np.median(ious) > 0.85


@pytest.mark.parametrize(
    ("whole_confidence", "whole_class", "kept"),
    [(0.3, 0, [1]), (0.01, 0, [0, 1]), (0.95, 1, [1]), (0.5, 1, [0, 1])],
)
def test_a_piece_loses_to_a_credible_whole_twin(whole_confidence, whole_class, kept):
    boxes = [(497, 100, 30, 20, 0), (532, 100, 100, 20, 0)]
    _, sources = merge_tiles(boxes, [0.9, whole_confidence], [0, whole_class], [LEFT, RIGHT], (824, 512), 0.4)
    assert sources.tolist() == kept


def test_a_piece_does_not_lose_to_a_large_box_around_it():
    boxes = [(497, 100, 30, 20, 0), (550, 200, 350, 300, 0)]
    assert len(merge_tiles(boxes, [0.5, 0.9], [0, 0], [LEFT, RIGHT], (824, 512), 0.4)[0]) == 2


@pytest.mark.parametrize("tiling", [Tiling(256, 64), Tiling(256, 0), Tiling(256, 64, PAPER_SCALES)], ids=str)
def test_merging_row_by_row_equals_merging_at_once(tiling):
    random, size = np.random.default_rng(2), (700, 2000)
    truth = random.uniform((0, 0, 20, 8, -2), (*size, 60, 20, 2), (300, 5))
    truth[:3, 2] = 500
    rows = tile_rows(boxes_to_corners(truth), random.integers(2, size=300), size, tiling, random, 0.7)
    boxes, sources = merge_tiles(rows[:, :5], rows[:, 5], rows[:, 6], rows[:, 7:], size, 0.4)
    merger, parts = TileMerger(size, DetectOptions()), []
    for tile in sorted(tiling.tiles(size), key=lambda tile: tile.top):
        parts.append(merger.take(tile.top))
        merger.add(tile, rows[(rows[:, 7:] == tile).all(1), :7] - [*tile[:2], 0, 0, 0, 0, 0], {})
    assert sum(map(len, parts)) > 0.6 * len(boxes)
    merged = np.concatenate([*parts, merger.take()])
    np.testing.assert_allclose(merged[np.argsort(-merged[:, 5])], np.hstack([boxes, rows[sources, 5:7]]), atol=1e-3)


def test_nothing_merges_to_nothing():
    boxes, sources = merge_tiles([], [], [], [], (100, 100), 0.4)
    assert (boxes.shape, sources.shape) == ((0, 5), (0,))


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_scene_and_show_every_small_object_whole(seed):
    random = np.random.default_rng(seed)
    size, side, scale = random.integers(1, 3000, 2).tolist(), int(random.integers(64, 1025)), random.uniform(0.3, 2)
    tiling = Tiling(side, int(random.integers(side // 2)), (scale,))
    tiles = tiling.tiles(size)
    assert max(max(tiling.input_size(tile)) for tile in tiles) <= side
    for axis, length in enumerate(size):
        starts, ends = np.unique(np.array(tiles)[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert ((ends[:-1] - starts[1:]) * scale >= tiling.overlap - 1e-3).all()
