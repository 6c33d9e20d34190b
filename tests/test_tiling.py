import json
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

from remotedet import RemoteDet, UserError
from remotedet.data import training_frames, training_tiles
from remotedet.data.frames import read_frame
from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.data.tile_labels import cut_boxes
from remotedet.data.tiling import Tile, Tiling
from remotedet.data.training_set import TrainingSet
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.exporter import _describe
from remotedet.engine.hardware import select_hardware
from remotedet.engine.inference import detect
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.engine.validator import validate_split
from remotedet.export.metadata import parse_metadata
from remotedet.geometry import boxes_to_corners, polygon_iou
from remotedet.options import ExportOptions, PredictOptions, TrainOptions, ValOptions, parse_options
from remotedet.options.tiling import TileOptions

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"
BOTH = ("rgb", "tir")
SIZE = 600, 400
TRUTH = np.array([(60, 50, 40, 16, 0.3), (128, 125, 44, 18, -0.8), (230, 40, 30, 14, 1.2), (300, 190, 330, 30, 0.2)])
SPLITS = "".join(f"{name}: {{rgb: rgb, tir: tir, labels: labels}}\n" for name in ("train", "val"))
UNAUGMENTED = dict.fromkeys(["mosaic", "degrees", "zoom", "translate", "hsv_h", "hsv_s", "hsv_v", "tir_contrast"], 0)


class BrightShapes(Runtime):
    """Stands in for a perfect network, and keeps what it was shown."""

    def __init__(self, tiles=None, shape=None, border=0):
        card = ModelCard(("car",), BOTH, (128, 128), border, "tir", tiles or TileOptions())
        super().__init__("test", card, select_hardware(PredictOptions(device="cpu")), 32, shape)
        self.shown = []

    def candidates(self, frames, min_confidence):
        self.shown += frames
        return [np.array([[*box, 0.9, 0] for box in bright_shapes(frame)]).reshape(-1, 7) for frame in frames]


def bright_shapes(pixels):
    outlines, _ = cv2.findContours((pixels[..., 0] > 140).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    fitted = map(cv2.minAreaRect, outlines)
    return [(x + 0.5, y + 0.5, w + 1, h + 1, np.radians(degrees)) for (x, y), (w, h), degrees in fitted]


@pytest.fixture
def scene():
    """A synthetic pair whose thermal image warms from left to right."""
    rgb = np.full((*SIZE[::-1], 3), 40, np.uint8)
    cv2.fillPoly(rgb, (boxes_to_corners(TRUTH) - 0.5).round().astype(np.int32), (220, 220, 220))
    return {"rgb": rgb, "tir": np.tile(7000 + np.arange(SIZE[0], dtype=np.uint16), (SIZE[1], 1))}


@pytest.fixture
def write_data(tmp_path, scene):
    def write(extra="", scenes=1):
        rows = "".join(f"{' '.join(map(str, corners.ravel()))} car 0\n" for corners in boxes_to_corners(TRUTH))
        for folder in (*BOTH, "labels"):
            (tmp_path / folder).mkdir(exist_ok=True)
        for index in range(scenes):
            (tmp_path / f"labels/P{index}.txt").write_text(rows)
            for modality, pixels in scene.items():
                cv2.imwrite(str(tmp_path / f"{modality}/P{index}.png"), pixels)
        (tmp_path / "data.yaml").write_text(f"format: dota\nnames: [plane, car]\n{SPLITS}{extra}")
        return load_data_spec(tmp_path / "data.yaml")

    return write


def training_set(spec, **options):
    return TrainingSet(load_split(spec, "train", BOTH, "tir"), BOTH, 0, 32, TrainOptions(**options))


@pytest.mark.parametrize(
    "options", [{"tile": 128}, {"tile": 128, "tile_scales": "0.5,1,1.5", "batch": 4}, {"tile": 128, "imgsz": 256}]
)
@pytest.mark.parametrize("border", [0, 50])
def test_detections_are_in_the_pixels_of_the_file(scene, options, border):
    whites = {"rgb": (255, 255, 255), "tir": 65535}
    pair = {key: cv2.copyMakeBorder(scene[key], *[border] * 4, cv2.BORDER_CONSTANT, value=whites[key]) for key in BOTH}
    runtime = BrightShapes(border=border)
    (found,) = detect(runtime, [pair], parse_options(PredictOptions, options | {"max_det": 3}))
    assert len(found.boxes) == len(TRUTH)
    assert polygon_iou(boxes_to_corners(TRUTH) + border, boxes_to_corners(found.boxes)).max(1).min() > 0.7
    assert {frame.shape[0] for frame in runtime.shown} == {options.get("imgsz", 128)}


def test_the_thermal_window_is_the_scenes(scene):
    runtime = BrightShapes()
    list(detect(runtime, [scene], PredictOptions(tile=128)))
    np.testing.assert_array_equal(runtime.shown[0], read_frame(scene).pixels[:128, :128])
    assert runtime.shown[0][..., 3].max() < 60


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, Tiling(1024, 300, (0.5, 1.0))),
        ({"tile": "512"}, Tiling(512, 200, (0.5, 1.0))),
        ({"tile": 160, "tile_scales": 1}, Tiling(160, 64)),
        ({"overlap": "0", "tile_scales": "[1.5, 1]"}, Tiling(1024, 0, (1.0, 1.5))),
        ({"imgsz": 512}, Tiling(512, 150, (0.25, 0.5))),
        ({"tile": "0"}, None),
        ({"tile": False}, None),
    ],
)
def test_options_override_what_the_model_was_trained_with(given, expected):
    assert BrightShapes(TileOptions(1024, 300, (0.5, 1.0))).tiling(parse_options(ValOptions, given)) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tile": 128, "overlap": "0.2"}, "whole number of pixels"),
        ({"tile": 128, "overlap": 128}, "must be less than tile"),
        ({"overlap": 20}, "need tile="),
        ({"tile": True}, "0 for no tiling"),
        ({"tile": 128, "tile_scales": "0,1"}, "from 0.01"),
        ({"tile": 32, "overlap": 31}, "over 100,000 tiles"),
        ({"tile": 256}, "Use tile=128"),
    ],
)
def test_mistakes_are_named(scene, given, message):
    with pytest.raises(UserError, match=message):
        list(detect(BrightShapes(shape=(128, 160)), [scene], parse_options(PredictOptions, given)))


@pytest.mark.parametrize(
    ("trained", "given", "used"), [(None, None, 256), (None, 0, None), (0, None, None), (192, None, 192)]
)
def test_val_takes_its_tiles_from_the_option_then_the_model_then_the_data(write_data, trained, given, used):
    spec = write_data("recipe: {tile: 256}")
    scores = validate_split(BrightShapes(TileOptions(trained)), spec, ValOptions(tile=given, plots=False))
    assert json.loads(Path("runs/val/val/metrics.json").read_text())["tile"] == used
    assert scores.per_class["car"]["objects"] == len(TRUTH)
    assert scores.map50 == 1 or not used


def test_a_split_without_labels_gives_the_servers_zip(write_data):
    spec = write_data("test: {rgb: rgb, tir: tir}")
    assert validate_split(BrightShapes(), spec, ValOptions(split="test", tile=256)) is None
    with zipfile.ZipFile("runs/val/val/dota.zip") as archive:
        assert archive.namelist() == ["Task1_plane.txt", "Task1_car.txt"]
        rows = np.array([line.split() for line in archive.read("Task1_car.txt").decode().splitlines()])
    assert rows[:, 0].tolist() == ["P0"] * len(TRUTH)
    assert polygon_iou(boxes_to_corners(TRUTH), rows[:, 2:].astype(float)).max(1).min() > 0.8


def test_cut_objects_are_labelled_where_the_merge_needs_them():
    boxes = np.array([(195, 50, 40, 20, 0.0), (205, 100, 40, 20, 0), (300, 150, 400, 20, 0), (390, 180, 400, 20, 0)])
    cut, rows = cut_boxes(boxes, Tile(0, 0, 200, 200, 1), overlap=50)
    assert rows.tolist() == [0, 2]
    np.testing.assert_allclose(cut, [(187.5, 50, 25, 20, 0), (150, 150, 100, 20, 0)], atol=1e-3)


def test_training_labels_lie_on_their_objects_and_few_tiles_are_empty(write_data):
    data = training_set(write_data(), tile=128, tile_scales=(0.5, 1.5), **UNAUGMENTED)
    samples = [data.draw(0, index) for index in data.order(0)]
    assert data.canvas == (128, 128)
    assert 0 < sum(not len(sample.boxes) for sample in samples) < 0.15 * len(samples)
    for pixels, boxes, _ in samples:
        if len(boxes):
            assert polygon_iou(boxes_to_corners(boxes), boxes_to_corners(bright_shapes(pixels))).max(1).min() > 0.4


def test_scenes_that_do_not_fit_in_memory_are_decoded_once_an_epoch(write_data, monkeypatch):
    spec, reads = write_data(scenes=9), Counter()

    def counted(files, *how):
        reads[files["rgb"].name] += 1
        return read_frame(files, *how)

    monkeypatch.setattr(training_frames, "read_frame", counted)
    monkeypatch.setattr(training_tiles, "POOL_BYTES", 2 * SIZE[0] * SIZE[1] * 4)
    data = training_set(spec, tile=128)
    samples = [data.draw(1, index) for index in data.order(1)]
    assert list(reads.values()) == [1] * 9
    assert len(data._source._cache._scenes) == 4

    # As a resumed run would: from the middle, with nothing decoded, and on other threads.
    resumed = training_set(spec, tile=128, cache="ram")
    with ThreadPoolExecutor(4) as pool:
        again = list(pool.map(partial(resumed.draw, 1), resumed.order(1)[-30:]))
    for one, other in zip(samples[-30:], again, strict=True):
        np.testing.assert_equal(tuple(one), tuple(other))
    assert max(reads.values()) == 2


def test_training_passes_over_a_damaged_scene(write_data, capsys):
    spec = write_data(scenes=2)
    damaged = spec.root / "rgb/P0.png"
    damaged.write_bytes(damaged.read_bytes()[:300])
    data = training_set(spec, tile=256)
    assert all(data.draw(0, index).pixels.shape == (256, 256, 4) for index in data.order(0))
    assert capsys.readouterr().err.count("P0.png") == 1


def test_a_model_trained_on_tiles_keeps_them(write_data, scene):
    spec = write_data("recipe: {tile: 96, tile_scales: [0.25]}")
    model = RemoteDet(FORMAT_1 / "model.yaml")
    model.train(data=spec.file, epochs=1, plots=False)
    found = [
        model.predict(**scene, conf=0, max_det=1, **options)[0].obb.data.numpy()
        for options in ({}, {"tile": 96, "overlap": 38, "tile_scales": 0.25}, {"tile": 0})
    ]
    np.testing.assert_array_equal(found[0], found[1])
    assert len(found[0]) > len(found[2]) == 1
    for imgsz, expected in ((None, TileOptions(96, 38, (0.25,))), ((64, 64), TileOptions(64, 25, (0.25,)))):
        described = _describe(load_checkpoint(model.path), 32, ExportOptions(imgsz=imgsz))
        metadata = parse_metadata(described.as_text(), model.path)
        assert (metadata.card.tiles, metadata.shape) == (expected, (expected.tile,) * 2)


def test_a_format_1_export_tiles_as_its_checkpoint_does(scene):
    pair = {modality: pixels[:100, :150] for modality, pixels in scene.items()}
    checkpoint, exported = (
        RemoteDet(FORMAT_1 / name).predict(**pair, tile=48, conf=0, max_det=1, amp=False)[0].obb.data.numpy()
        for name in ("last.pt", "last.onnx")
    )
    assert len(checkpoint) > 1
    np.testing.assert_allclose(checkpoint[:, 5], exported[:, 5], rtol=1e-3)
