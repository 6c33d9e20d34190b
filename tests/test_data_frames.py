import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from remotedet.data import images
from remotedet.data.frames import read_frame
from remotedet.data.images import UnreadableImageError, read_size
from remotedet.errors import UserError

NOISE = np.random.default_rng(0).integers(0, 256, (96, 128, 4), dtype=np.uint8)
SCENE = cv2.normalize(cv2.GaussianBlur(NOISE, (0, 0), 3), None, 40, 200, cv2.NORM_MINMAX)
COLOUR, HEAT = SCENE[..., :3].copy(), SCENE[..., 3].copy()


def thermal(source):
    return read_frame({"tir": source}).pixels[..., 0]


def bordered(picture, value=255):
    return cv2.copyMakeBorder(picture, 20, 20, 20, 20, cv2.BORDER_CONSTANT, value=[value] * 3)


def saved(path, picture):
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())
    return path


@pytest.mark.parametrize(("modalities", "channels"), [(["tir", "rgb"], 4), (["rgb"], 3), (["tir"], 1)])
def test_channels_run_red_green_blue_thermal(tmp_path, modalities, channels):
    arrays = {modality: {"rgb": COLOUR, "tir": HEAT}[modality] for modality in modalities}
    frame = read_frame({modality: saved(tmp_path / f"图{modality}.png", array) for modality, array in arrays.items()})
    assert frame.pixels.shape == (96, 128, channels) and frame.pixels.dtype == np.uint8
    assert frame.pixels.flags.c_contiguous
    assert np.array_equal(frame.pixels, read_frame(arrays).pixels)
    assert all(np.array_equal(frame.originals[modality], arrays[modality]) for modality in modalities)
    if "rgb" in modalities:
        assert np.array_equal(frame.pixels[..., :3], COLOUR[..., ::-1])
    if "tir" in modalities:
        assert np.array_equal(frame.pixels[..., -1], thermal(HEAT))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_thermal_is_the_same_however_it_is_stored(tmp_path, mode, suffix):
    Image.fromarray(HEAT).convert(mode).save(tmp_path / f"t{suffix}")
    assert np.array_equal(thermal(tmp_path / f"t{suffix}"), thermal(HEAT))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize(("gain", "bias"), [(257, 0), (7, 7000)])
def test_8_and_16_bit_copies_look_alike(tmp_path, gain, bias, suffix):
    raw = saved(tmp_path / f"t{suffix}", HEAT.astype(np.uint16) * gain + bias)
    assert np.abs(thermal(raw).astype(int) - thermal(HEAT)).max() <= 1


def test_faulty_pixels_do_not_cost_contrast():
    raw = HEAT.astype(np.uint16) * 7 + 7000
    faulty = np.insert(raw, 60, 0, axis=1)  # a dead column
    faulty[40, 60] = 60000
    assert np.abs(np.delete(thermal(faulty), 60, axis=1).astype(int) - thermal(raw)).max() <= 8  # one rank
    assert (thermal(raw).min(), thermal(raw).max()) == (0, 255)


@pytest.mark.parametrize(("dtype", "fill"), [(np.uint8, 0), (np.uint8, 255), (np.uint16, 0), (np.uint16, 65535)])
def test_no_data_is_left_out_of_the_window(dtype, fill):
    padded = np.pad(HEAT.astype(dtype), ((0, 0), (0, 50)), constant_values=fill)
    assert np.array_equal(thermal(padded)[:, :128], thermal(HEAT))


@pytest.mark.parametrize(("level", "expected"), [(np.uint8(0), 0), (np.uint8(255), 255), (np.uint16(7000), 128)])
def test_a_flat_frame_stays_flat(level, expected):
    assert (thermal(np.full((32, 32), level)) == expected).all()


def test_noise_is_not_stretched_into_a_scene():
    assert np.ptp(thermal(NOISE[..., 0] % 3 + np.uint16(7000))) <= 16


@pytest.mark.parametrize("heat", [bordered(HEAT), bordered(HEAT).astype(np.uint16) * 7 + 7000], ids=["8", "16"])
def test_a_bordered_pair_and_its_crop_give_the_same_pixels(heat):
    whole = read_frame({"rgb": bordered(COLOUR), "tir": heat}, border=20)
    cropped = read_frame({"rgb": COLOUR, "tir": heat[20:-20, 20:-20]}, border=20)
    assert (whole.offset, cropped.offset) == (20, 0)
    assert np.array_equal(whole.pixels, cropped.pixels) and whole.pixels.flags.c_contiguous
    assert (whole.originals["tir"].shape, whole.originals["tir"].dtype) == ((136, 168), np.uint8)


def test_only_a_white_band_is_cropped():
    assert read_frame({"rgb": bordered(COLOUR, 0)}, border=20).offset == 0
    assert read_frame({"rgb": np.full_like(COLOUR, 255), "tir": HEAT}, border=20).offset == 0
    assert read_frame({"rgb": bordered(COLOUR)}, border=100).offset == 0
    assert read_frame({"rgb": bordered(COLOUR) * 0, "tir": bordered(HEAT)}, border=20).offset == 20


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_reads_as_a_viewer_shows_it(tmp_path, orientation, suffix):
    path, exif, picture = tmp_path / f"x{suffix}", Image.Exif(), Image.fromarray(COLOUR[..., ::-1])
    exif[0x0112] = picture.getexif()[0x0112] = orientation
    options = {".jpg": {"quality": 100, "subsampling": 0}, ".webp": {"lossless": True}}.get(suffix, {})
    picture.save(path, exif=exif, **options)
    expected = ImageOps.exif_transpose(picture)
    assert read_size(path) == expected.size
    assert np.abs(read_frame({"rgb": path}).pixels.astype(int) - np.asarray(expected)).max() <= 5


def test_data_after_the_end_marker_is_passed_over(tmp_path):
    path = saved(tmp_path / "x.jpg", COLOUR)
    clean, data = read_frame({"rgb": path}).pixels, path.read_bytes() + b"radiometric data"
    path.write_bytes(data)
    assert np.array_equal(read_frame({"rgb": path}).pixels, clean)
    assert path.read_bytes() == data


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.003, 0.7])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_files_are_named_and_left_alone(tmp_path, suffix, kept):
    path = saved(tmp_path / f"cut{suffix}", COLOUR)
    data = path.read_bytes()[: int(path.stat().st_size * kept)]
    path.write_bytes(data)
    with pytest.raises(UnreadableImageError, match=f"cut{suffix}"):
        read_frame({"rgb": path})
    assert path.read_bytes() == data


def test_a_thumbnail_does_not_hide_an_interrupted_copy(tmp_path):
    stream = io.BytesIO()
    Image.fromarray(COLOUR).save(stream, "JPEG", comment=b"thumbnail\xff\xd9")
    (tmp_path / "x.jpg").write_bytes(stream.getvalue()[:-200] + bytes(20000))
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_frame({"rgb": tmp_path / "x.jpg"})


def test_colour_is_never_read_as_heat():
    red_hot = cv2.cvtColor(HEAT, cv2.COLOR_GRAY2BGR)
    red_hot[40:48, 40:56] = (0, 0, 255)
    for picture in (COLOUR, red_hot):
        with pytest.raises(UserError, match="in colour"):
            thermal(picture)
    with pytest.raises(UserError, match="swapped"):
        read_frame({"rgb": HEAT, "tir": COLOUR // 8})


def test_a_grey_camera_with_false_colour_thermal_is_no_swap():
    frame = read_frame({"rgb": COLOUR[..., 0], "tir": cv2.applyColorMap(HEAT, cv2.COLORMAP_INFERNO)})
    assert np.abs(frame.pixels[..., 3].astype(int) - thermal(HEAT)).mean() < 3


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.uint32, np.int64, np.float32, np.float64])
def test_thermal_may_be_signed_or_float(dtype):
    frame = read_frame({"rgb": COLOUR, "tir": (HEAT.astype(int) - 128 * (dtype != np.uint32)).astype(dtype)})
    assert np.abs(frame.pixels[..., 3].astype(int) - thermal(HEAT)).max() <= 1
    assert frame.originals["tir"].dtype == np.uint8


def test_chroma_noise_is_not_colour():
    noisy = HEAT[..., None] + NOISE[..., :3] % 6
    for rgb in (COLOUR, COLOUR * 0):
        assert np.abs(read_frame({"rgb": rgb, "tir": noisy}).pixels[..., 3].astype(int) - thermal(HEAT)).mean() < 4


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"rgb": COLOUR, "tir": HEAT[:48]}, "is 128x96 but .* is 128x48.*remotedet align.*align=resize"),
        ({"rgb": COLOUR.astype(np.float32)}, "float32 values are read only as thermal"),
        ({"tir": HEAT > 100}, "bool"),
        ({"rgb": HEAT.astype(np.uint16)}, "only as thermal"),
        ({"rgb": COLOUR.transpose(2, 0, 1)}, "shape"),
        ({"rgb": COLOUR[None]}, "shape"),
        ({"rgb": COLOUR[:0]}, "shape"),
    ],
)
def test_unsupported_arrays_are_refused(sources, message):
    with pytest.raises(UserError, match=message):
        read_frame(sources)


def test_unsupported_files_are_refused_and_not_taken_for_damaged(tmp_path, monkeypatch):
    picture = Image.fromarray(HEAT)
    picture.save(tmp_path / "multi-page.tif", save_all=True, append_images=[picture])
    picture.save(tmp_path / "animations.png", save_all=True, append_images=[picture.rotate(180)])
    picture.convert("RGBX").save(tmp_path / "4 bands.tif")
    picture.resize((200, 200)).save(tmp_path / "limit.png")
    (tmp_path / "video.mp4").write_bytes(b"....ftyp")
    monkeypatch.setattr(images, "MAX_PIXELS", 20_000)
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match=f"{path.name}.*{path.stem}") as caught:
            thermal(path)
        assert not isinstance(caught.value, UnreadableImageError)


def test_tiff_overviews_are_not_pages(tmp_path):
    picture = Image.fromarray(HEAT)
    picture.save(tmp_path / "x.tif", save_all=True, append_images=[picture.reduce(2)], tiffinfo={254: 1})
    assert np.array_equal(thermal(tmp_path / "x.tif"), thermal(HEAT))


def test_real_pairs_lose_their_border_and_a_swap_is_caught(shared):
    files = sorted(shared.glob("data/dronevehicle/*/*img/*.jpg"))
    assert len(files) == 14
    for rgb in files:
        tir = rgb.parent.with_name(f"{rgb.parent.name}r") / rgb.name
        frame = read_frame({"rgb": rgb, "tir": tir}, border=100)
        crops = {modality: picture[100:-100, 100:-100] for modality, picture in frame.originals.items()}
        assert frame.offset == 100 and np.array_equal(frame.pixels, read_frame(crops, border=100).pixels)
        with pytest.raises(UserError, match="swapped"):
            read_frame({"rgb": tir, "tir": rgb}, border=100)


def test_real_cameras(shared):
    cameras = shared / "data/cameras"
    for name in ("radiometric-16bit.tiff", "DJI_0001_R.JPG"):
        assert np.ptp(thermal(cameras / name)) == 255 and thermal(cameras / name).std() > 20
    assert read_frame({"rgb": cameras / "geotiff.tif"}).pixels.shape == (718, 791, 3)
    with pytest.raises(UserError, match="remotedet align"):
        read_frame({"rgb": cameras / "DJI_0003_Z.JPG", "tir": cameras / "DJI_0003_T.JPG"})
