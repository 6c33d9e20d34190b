import json
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

from remotedet.data import thermal
from remotedet.data.border import border_offset
from remotedet.data.images import UnreadableImageError, read_image
from remotedet.errors import UserError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NOISE = np.random.default_rng(0).integers(0, 256, (96, 128), dtype=np.uint8)
HEAT = cv2.normalize(cv2.GaussianBlur(NOISE, (0, 0), 3), None, 40, 200, cv2.NORM_MINMAX)
UNIT = (HEAT - 40) / 160
COPIES = {
    "celsius": np.float32(20 + 5 * UNIT),
    "frost": np.float32(-12 + 5 * UNIT),
    "kelvin": 290 + 5 * UNIT,
    "fractions": np.float32(HEAT / 255),
    "half": np.float16(HEAT),
    "fractions of 16 bits": np.float32((7000 + 300 * UNIT) / 65535),
    "float counts": np.float32(7000 + 1200 * UNIT),
    "signed counts": np.int16(HEAT) * 7 - 3000,
    "millikelvin": np.int32(290_000 + 5000 * UNIT),
    "uint32": np.uint32(HEAT) * 7 + 7000,
    "big-endian": (np.uint16(HEAT) * 7 + 7000).astype(">u2"),
}


def windowed(picture):
    levels = thermal.intensity(picture, "x")
    return thermal.apply_window(levels, thermal.contrast_window(levels))


def distance(first, second):
    return np.abs(first.astype(int) - second).max()


@pytest.mark.parametrize("kind", COPIES)
def test_every_type_and_unit_looks_alike(kind):
    copy = COPIES[kind].copy()
    low, high = np.quantile(HEAT, 0.0005, method="lower"), np.quantile(HEAT, 0.9995, method="higher")
    assert distance(windowed(copy), np.interp(HEAT, [low, high], [0, 255])) <= 2
    assert np.array_equal(windowed(np.dstack([copy] * 3)), windowed(copy))
    assert np.array_equal(copy, COPIES[kind])


@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, -9999, -9999.9, -32767, -3.4e38, 9.97e36, -273.15, 0])
@pytest.mark.parametrize("kind", ["celsius", "kelvin", "float counts"])
def test_no_data_is_black_and_costs_no_contrast(kind, fill):
    holed = np.insert(COPIES[kind], [60] * 200, fill, axis=1)
    for picture in (holed, np.dstack([holed] * 3)):
        assert np.array_equal(np.delete(windowed(picture), range(60, 260), axis=1), windowed(COPIES[kind]))
        assert not windowed(picture)[:, 60:260].any()


@pytest.mark.parametrize(("kind", "fill"), [("signed counts", -32768), ("millikelvin", -(2**31)), ("fractions", 1)])
def test_fill_at_the_edge_is_left_out(kind, fill):
    padded = np.pad(COPIES[kind], ((0, 0), (0, 50)), constant_values=fill)
    assert np.array_equal(windowed(padded)[:, :128], windowed(COPIES[kind]))


@pytest.mark.parametrize("kind", ["celsius", "fractions", "float counts", "signed counts"])
def test_one_hot_pixel_costs_no_contrast(kind):
    faulty = COPIES[kind].copy()
    faulty[0, 0] = 30000
    assert windowed(faulty)[0, 0] == 255 and distance(windowed(faulty)[1:], windowed(COPIES[kind])[1:]) <= 8


@pytest.mark.parametrize("level", [0, 0.5, -5, 21.3, 294.15, 7000, np.nan, -9999])
def test_a_flat_frame_stays_flat(level):
    assert np.ptp(windowed(np.full((32, 32), level, np.float32))) == 0


@pytest.mark.parametrize(("level", "step"), [(21.3, 0.04), (294.15, 0.04), (7000, 1), (0.1, 1 / 65535)])
def test_noise_is_not_stretched_into_a_scene(level, step):
    assert np.ptp(windowed(np.float32(level + NOISE % 3.0 * step))) <= 21


def test_a_float_copy_keeps_its_border():
    bordered = np.pad(HEAT, 20, constant_values=255) / np.float32(255)
    assert border_offset([bordered], 20) == 20 and border_offset([np.float32(UNIT)], 20) == 0
    assert border_offset([np.where(NOISE > 9, UNIT, np.nan)], 20) == 0


@pytest.mark.parametrize("kind", ["celsius", "kelvin", "signed counts", "millikelvin", "uint32"])
def test_tiffs_keep_their_values(kind):
    cv2.imwrite("t.tif", COPIES[kind])
    assert np.array_equal(read_image(Path("t.tif")), COPIES[kind])


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_a_big_endian_bigtiff_is_not_taken_for_damaged():
    layout = {"width": 128, "height": 96, "count": 1, "dtype": "uint16", "bigtiff": "yes", "endianness": "big"}
    with pytest.importorskip("rasterio").open("t.tif", "w", **layout) as file:
        file.write(np.uint16(HEAT) * 7, 1)
    assert np.array_equal(read_image(Path("t.tif")), np.uint16(HEAT) * 7)


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(
    ("dtype", "layout", "cause"),
    [
        ("uint16", {"count": 2, "alpha": "YES"}, "alpha band"),
        ("float32", {"count": 2, "alpha": "YES"}, "alpha band"),
        ("float32", {"count": 1, "compress": "lerc"}, "LERC"),
        ("float32", {"count": 1, "nbits": 16}, "16-bit float"),
    ],
)
def test_tiffs_that_opencv_misreads_are_refused_with_the_cause(dtype, layout, cause):
    rasterio = pytest.importorskip("rasterio")
    with rasterio.open("t.tif", "w", driver="GTiff", width=128, height=96, dtype=dtype, **layout) as file:
        file.write(COPIES["float counts"].astype(dtype), 1)
    with pytest.raises(UserError, match=cause) as caught:
        read_image(Path("t.tif"))
    assert not isinstance(caught.value, UnreadableImageError)


def test_the_example_applies_the_same_window_from_an_exports_metadata():
    from remotedet.export.exported import read_export

    tests = Path(__file__).parent
    text = read_export(tests / "fixtures/format1/last.onnx").metadata.as_text()
    about = {key: json.loads(value) for key, value in text.items()}
    example = runpy.run_path(str(tests.parent / "examples/onnx_predict.py"))
    holed = np.where(NOISE < 9, np.nan, np.where(NOISE > 200, -9999, COPIES["celsius"])).astype(np.float32)
    narrow = [np.float32(level + span * UNIT) for level, span in ((20, 0.3), (0.1, 1e-4), (7000, 9))]
    for picture in (HEAT, HEAT // 16, np.uint16(HEAT) + 7000, COPIES["signed counts"], holed, *narrow):
        cv2.imwrite("t.tif", picture)
        assert distance(example["stretch_thermal"](example["read_thermal"]("t.tif"), about), windowed(picture)) <= 1
    cv2.imwrite("t.png", cv2.applyColorMap(HEAT, cv2.COLORMAP_JET))
    with pytest.raises(SystemExit, match="in colour"):
        example["read_thermal"]("t.png")
