import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from remotedet import RemoteDet, UserError
from remotedet.data.frames import read_frame
from remotedet.data.registration.rig import load_rig
from remotedet.data.spec import load_data_spec
from remotedet.data.splits import load_split
from remotedet.data.training_set import TrainingSet
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.exporter import _calibration_inputs, _describe
from remotedet.engine.hardware import select_hardware
from remotedet.engine.inference import detect
from remotedet.engine.runtime import ModelCard, Runtime
from remotedet.engine.validator import load_labelled_split, validate_split
from remotedet.export.metadata import parse_metadata
from remotedet.geometry import boxes_to_corners, polygon_iou
from remotedet.options import ExportOptions, PredictOptions, TrainOptions, ValOptions

BOTH = ("rgb", "tir")
RGB_SIZE, TIR_SIZE = (640, 360), (160, 128)
HOMOGRAPHY = np.array([[2, -0.3, 190], [0.3, 2, 20], [0, 0, 1]])  # a narrow thermal camera, well turned
SEEN = np.array([(260, 110, 60, 26, 0.3), (400, 230, 56, 24, -0.8)])
# Far outside the thermal view, and in a corner of the upright window around it.
UNSEEN = np.array([(60, 200, 50, 24, 0.0), (480, 36, 30, 14, 0.0)])
UNAUGMENTED = dict.fromkeys(["mosaic", "degrees", "zoom", "translate", "hsv_h", "hsv_s", "hsv_v", "tir_contrast"], 0)


class WarmShapes(Runtime):
    """Stands in for a perfect network that looks at its last channel, and is fooled once in the window's corner."""

    def __init__(self, modalities=BOTH):
        card = ModelCard(("car",), modalities, (192, 192), 0, "tir")
        super().__init__("test", card, select_hardware(PredictOptions(device="cpu")), 32)
        self.shown = []

    def candidates(self, frames, min_confidence):
        self.shown += frames
        phantom = [(2, 2, 4, 3, 0)] * (len(self.shown) == 1)
        return [np.array([[*box, 0.9, 0] for box in shapes(f[..., -1]) + phantom]).reshape(-1, 7) for f in frames]


def shapes(channel):
    outlines, _ = cv2.findContours((channel > 140).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [
        (x + 0.5, y + 0.5, w + 1, h + 1, np.radians(turn)) for (x, y), (w, h), turn in map(cv2.minAreaRect, outlines)
    ]


def assert_same_boxes(found, expected, iou=0.75):
    assert len(found) == len(expected)
    assert polygon_iou(boxes_to_corners(expected), boxes_to_corners(found)).max(1).min() > iou


def write_rig(path="rig.yaml", **changes):
    sizes = {"rgb_size": list(RGB_SIZE), "tir_size": list(TIR_SIZE), "homography": HOMOGRAPHY.tolist()}
    Path(path).write_text(yaml.safe_dump({"format": "remotedet-rig", "format_version": 1} | sizes | changes))
    return path


def in_thermal(corners):
    return cv2.perspectiveTransform(corners - 0.5, np.linalg.inv(HOMOGRAPHY)) + 0.5


@pytest.fixture
def scene():
    rgb = np.full((*RGB_SIZE[::-1], 3), 40, np.uint8)
    cv2.fillPoly(rgb, (boxes_to_corners([*SEEN, *UNSEEN]) - 0.5).round().astype(np.int32), (220, 220, 220))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return {"rgb": rgb, "tir": cv2.warpPerspective(rgb[..., 0], HOMOGRAPHY, TIR_SIZE, flags=flags)}


@pytest.fixture
def write_data(scene):
    """YOLO labels, whose fractions are wrong unless they meet the right image's size."""

    def write(labels="{rgb: on_rgb, tir: on_tir}", extra="align: rig.yaml\n"):
        on_rgb, on_tir = boxes_to_corners([*SEEN, *UNSEEN]) / RGB_SIZE, in_thermal(boxes_to_corners(SEEN)) / TIR_SIZE
        for modality, corners in (("rgb", on_rgb), ("tir", on_tir)):
            for folder in (modality, f"on_{modality}"):
                Path(folder).mkdir(exist_ok=True)
            cv2.imwrite(f"{modality}/a_{modality}.png", scene[modality])
            np.savetxt(f"on_{modality}/a_{modality}.txt", np.insert(corners.reshape(-1, 8), 0, 0, axis=1))
        splits = "".join(f"{name}: {{rgb: rgb, tir: tir, labels: {labels}}}\n" for name in ("train", "val"))
        Path("data.yaml").write_text(f"names: [car]\n{splits}{extra}")
        write_rig()
        return load_data_spec("data.yaml")

    return write


@pytest.mark.parametrize("options", [{}, {"tile": 160}, {"imgsz": (640, 640)}])
def test_detections_are_in_rgb_pixels_and_in_the_common_view(scene, options):
    (found,) = detect(WarmShapes(), [scene], PredictOptions(align=write_rig(), **options))
    assert_same_boxes(found.boxes, SEEN)
    assert [panel.shape[:2] for panel in found.frame.originals.values()] == [RGB_SIZE[::-1]] * 2
    assert_same_boxes(shapes(found.frame.originals["tir"]), SEEN, 0.85)


@pytest.mark.parametrize("imgsz", [None, (128, 128)])
def test_both_cameras_show_the_same_shapes_and_nothing_that_one_alone_sees(scene, imgsz):
    pixels = read_frame(scene, rig=load_rig(write_rig()), imgsz=imgsz).pixels
    assert_same_boxes(shapes(pixels[..., 3]), shapes(pixels[..., 0]), 0.85)
    assert len(shapes(pixels[..., 0])) == len(SEEN) and (pixels[0, 0] == 114).all()
    assert imgsz is None or pixels.shape[1] == 128


def test_the_homography_is_opencvs_to_the_subpixel(scene):
    scene["tir"] = np.random.default_rng(0).integers(0, 256, TIR_SIZE[::-1], np.uint8)
    frame, heat = read_frame(scene, rig=load_rig(write_rig())), read_frame({"tir": scene["tir"]}).pixels
    (left, top), expected = frame.origin, cv2.warpPerspective(heat, HOMOGRAPHY, RGB_SIZE)[100:200, 250:400]
    assert np.abs(frame.pixels[100 - top : 200 - top, 250 - left : 400 - left, 3].astype(int) - expected).max() <= 8


def test_the_contrast_window_is_that_of_the_whole_thermal_frame(scene):
    scene["tir"] = np.tile(7000 + 5 * np.arange(160, dtype=np.uint16), (128, 1))
    rig = load_rig(write_rig(homography=[[8, 0, 0], [0, 8, 0], [0, 0, 1]]))  # RGB sees the colder half
    assert read_frame(scene, rig=rig).pixels[..., 3].max() == pytest.approx(128, abs=2)


def test_each_camera_loses_its_own_border(scene):
    scene["tir"] = np.pad(scene["tir"][20:-20, 20:-20], 20, constant_values=255)
    rig = load_rig(write_rig(homography=[[2, 0, 100.5], [0, 2, 50.5], [0, 0, 1]]))
    frame = read_frame(scene, border=20, rig=rig)
    assert (frame.origin.tolist(), frame.size) == ([140, 90], (240, 176))


def test_resize_is_for_one_field_of_view(scene):
    scene["tir"] = cv2.resize(scene["rgb"][..., 0], (320, 256), interpolation=cv2.INTER_AREA)
    (found,) = detect(WarmShapes(), [scene], PredictOptions(align="resize", imgsz=(640, 640)))
    assert_same_boxes(found.boxes[found.boxes[:, 2] > 10], [*SEEN, *UNSEEN])


def test_one_camera_alone_keeps_its_own_pixels(scene):
    frame = read_frame({"tir": scene["tir"]}, rig=load_rig(write_rig()))
    assert (frame.origin.tolist(), frame.size) == ([0, 0], TIR_SIZE)


@pytest.mark.parametrize(("rgb", "tir"), [((1080, 1920), (512, 640)), ((3000, 4000), (480, 640))])
def test_unequal_frames_are_told_how_to_register(rgb, tir):
    pair = {"rgb": np.zeros((*rgb, 3), np.uint8), "tir": np.zeros(tir, np.uint8)}
    with pytest.raises(UserError, match=rf"{rgb[1]}x{rgb[0]} but .* {tir[1]}x{tir[0]}.*`remotedet align"):
        read_frame(pair)
    with pytest.raises(UserError, match=r"rig\.yaml is for RGB frames of 640x360 .*`remotedet align"):
        read_frame(pair, rig=load_rig(write_rig()))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "voc"}, "not a rig file"),
        ({"format_version": 2}, "Upgrade"),
        ({"format_version": "1"}, "needs the line 'format_version: 1'"),
        ({"format_version": None}, "needs the line 'format_version: 1'"),
        ({"tir_size": [160]}, "tir_size"),
        ({"homography": [[1, 0], [0, 1]]}, "three rows"),
        ({"homography": [[1, 1, 0], [1, 1, 0], [0, 0, 1]]}, "flattens"),
        ({"homography": [[1, 0, 0], [0, 1, 0], [-0.01, 0, 1]]}, "folds"),
        ({"homography": [[1, 0, 900], [0, 1, 0], [0, 0, 1]]}, "nothing in common"),
    ],
)
def test_a_faulty_rig_is_named(scene, changes, message):
    load_rig(write_rig())  # which must not stay in the cache
    with pytest.raises(UserError, match=message):
        read_frame(scene, rig=load_rig(write_rig(**changes)))


@pytest.mark.parametrize(
    ("labels", "gt"),
    [*(("{rgb: on_rgb, tir: on_tir}", gt) for gt in (*BOTH, "fusion")), ("on_rgb", "tir"), ("on_tir", "tir")],
)
def test_labels_are_carried_into_the_common_view(write_data, labels, gt, capsys):
    (sample,) = load_split(write_data(labels), "val", BOTH, gt)
    np.testing.assert_allclose(sample.labels.corners, boxes_to_corners(SEEN), atol=1e-6)
    assert ("skipped 2 that only one camera sees" in capsys.readouterr().out) == (gt != "tir" or labels == "on_rgb")


@pytest.mark.parametrize("modalities", [BOTH, ("rgb",), ("tir",)])
@pytest.mark.parametrize("gt", BOTH)
@pytest.mark.parametrize("tile", [None, 384])
def test_training_and_val_see_labels_on_their_objects(write_data, modalities, gt, tile):
    spec, runtime = write_data(), WarmShapes(modalities)
    options = TrainOptions(imgsz=(384, 384), tile=tile, **UNAUGMENTED)
    data = TrainingSet(load_split(spec, "train", modalities, gt), modalities, 0, 32, options, spec.rig)
    pixels, boxes, _ = data.draw(0, 0)
    assert pixels.shape[2] == {BOTH: 4, ("rgb",): 3, ("tir",): 1}[modalities]
    assert_same_boxes(boxes, shapes(pixels[..., -1]), 0.6)
    assert validate_split(runtime, spec, ValOptions(gt=gt, tile=tile, plots=False)).map50 > 0.6
    assert {frame.shape[2] for frame in runtime.shown} == {pixels.shape[2]}


def test_the_option_comes_before_the_data_yaml(write_data):
    spec = write_data(extra="align: gone.yaml\n")
    with pytest.raises(UserError, match=r"no rig at .*gone\.yaml"):
        validate_split(WarmShapes(), spec, ValOptions())
    assert validate_split(WarmShapes(), spec, ValOptions(align="rig.yaml", plots=False)).map50 == 1
    assert json.loads(Path("runs/val/val/metrics.json").read_text())["align"] == str(Path("rig.yaml").absolute())
    with pytest.raises(UserError, match="remotedet align"):
        load_split(write_data(extra=""), "val", BOTH, "tir")
    with pytest.raises(UserError, match="Did you mean 'align'"):
        write_data(extra="allign: rig.yaml\n")


def test_int8_calibrates_on_registered_frames(write_data):
    (inputs,) = _calibration_inputs(load_labelled_split(write_data(), "train", BOTH, "tir"), WarmShapes())
    assert_same_boxes(shapes(inputs["tir"][0, 0] * 255), shapes(inputs["rgb"][0, 0] * 255))


def test_a_run_keeps_its_rig(write_data, scene):
    write_data(extra="")
    model, rig = RemoteDet("cfm.yaml"), load_rig("rig.yaml")
    folder = model.train(data="data.yaml", align="rig.yaml", scale="n", imgsz=64, epochs=1, plots=False, workers=0)
    last = folder / "weights/last.pt"
    assert load_rig(str(folder)) == rig
    shutil.move("rig.yaml", "moved.yaml")
    model.val(plots=False)
    assert json.loads(Path("runs/val/val/metrics.json").read_text())["align"] == "the checkpoint's rig"
    assert (
        RemoteDet(last).train(resume=True)
        == RemoteDet(last).train(resume=True, align="moved.yaml")
        == folder.absolute()
    )
    further = RemoteDet(last).train(epochs=1, workers=0)
    assert load_checkpoint(further / "weights/best.pt").card.rig == rig
    with pytest.raises(UserError, match="not the rig of the run"):
        RemoteDet(last).train(resume=True, align="resize")

    # Other data, and frames to predict on, may come from other cameras.
    with pytest.raises(UserError, match="remotedet align"):
        model.val(data=shutil.copy("data.yaml", "other.yaml"))
    with pytest.raises(UserError, match="remotedet align"):
        model.predict(**scene)
    (result,) = model.predict(**scene, align="moved.yaml", save=True)
    assert result.orig_shape == RGB_SIZE[::-1] and cv2.imread(f"{result.save_dir}/image0.jpg").shape[1] == 1280

    checkpoint = load_checkpoint(last)
    exported = _describe(checkpoint, 32, ExportOptions())
    assert parse_metadata(exported.as_text(), last).card == exported.card

    runtime, equal = WarmShapes(), {"rgb": scene["rgb"], "tir": scene["rgb"][..., 0]}
    runtime.card = replace(checkpoint, rig=checkpoint.rig | {"tir_size": list(RGB_SIZE)}).card
    with pytest.raises(UserError, match="trained through a rig"):
        list(detect(runtime, [equal], PredictOptions()))
    assert len(list(detect(runtime, [equal], PredictOptions(align="resize")))) == 1
