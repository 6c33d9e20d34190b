import cv2
import numpy as np
import pytest
from matplotlib import colormaps

from remotedet.data import false_colour
from remotedet.data.palettes import known_palettes
from remotedet.data.thermal import intensity
from remotedet.errors import UserError

NOISE = np.random.default_rng(0).normal(size=(192, 256, 3)).astype(np.float32)
FIELDS = cv2.normalize(cv2.GaussianBlur(NOISE, (0, 0), 9), None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
HEAT = cv2.normalize(FIELDS[..., 0], None, 0, 230, cv2.NORM_MINMAX)
HEAT[31:44, 51:80] = HEAT[121:150, 201:214] = 255  # vehicles, with edges off JPEG's colour grid
READABLE = [palette for palette in known_palettes() if not palette.flaw]


def painted(levels, name):
    return colormaps[name](levels, bytes=True)[..., 2::-1].copy()


def jpeg(picture, quality=75):
    return cv2.imdecode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def error(picture, levels=HEAT):
    return cv2.absdiff(intensity(picture, "x"), levels)


@pytest.mark.parametrize("name", ["inferno", "magma", "plasma", "viridis", "turbo", "jet", "rainbow", "hot"])
def test_matplotlibs_palettes_give_their_levels_back(name):
    slack = 10 if name == "hot" else 0  # OpenCV's hot has the same colours, up to 14 levels later
    assert error(painted(HEAT, name)).mean() < 1.5 + slack
    assert error(jpeg(painted(HEAT, name))).mean() < 4 + slack


@pytest.mark.parametrize("palette", READABLE, ids=lambda palette: palette.name)
def test_palettes_survive_jpeg_overlays_and_a_border(palette):
    picture = palette.colours.round().astype(np.uint8)[HEAT]
    cv2.rectangle(picture, (4, 172), (70, 188), (0, 0, 0), -1)
    cv2.putText(picture, "23.4 C", (6, 186), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
    cv2.drawMarker(picture, (128, 96), (0, 255, 0), markerSize=30)
    cv2.rectangle(picture, (230, 2), (252, 14), (128, 128, 128), -1)
    levels = intensity(jpeg(np.pad(picture, ((0, 0), (32, 0), (0, 0)), constant_values=255)), "x")
    assert np.median(cv2.absdiff(levels[:, 32:], HEAT)) <= 2 and levels[33:42, 85:110].mean() > 235
    assert levels[:, :16].min() > 250


def test_the_way_colour_is_stored_does_not_matter():
    picture = painted(HEAT, "jet")
    alpha = cv2.cvtColor(picture, cv2.COLOR_BGR2BGRA)
    for copy in (alpha, np.uint16(alpha) * 257, picture / 255, np.float32(picture), np.asfortranarray(picture)):
        assert np.array_equal(intensity(copy, "x"), intensity(picture, "x"))


def test_a_frame_with_little_or_no_contrast_is_read():
    for levels in (HEAT // 16 + 120, np.full_like(HEAT, 130), HEAT[:1, :1]):
        assert error(painted(levels, "plasma"), levels).max() <= 2


@pytest.mark.parametrize("palette", [palette for palette in known_palettes() if palette.flaw])
def test_palettes_with_no_inverse_are_refused_by_name(palette):
    with pytest.raises(UserError, match=f"x: .* in the {palette.name} palette"):
        intensity(palette.colours.astype(np.uint8)[HEAT], "x")


def test_a_stretch_that_palettes_run_through_both_ways_is_refused():
    with pytest.raises(UserError, match="disagree on what is hot"):
        intensity(np.dstack([HEAT * 0, HEAT, HEAT * 0 + 255]), "x")  # red to yellow: up in hot, down in jet


@pytest.mark.parametrize("name", ["bone", "pink", "cool", "spring", "summer", "ocean", "terrain", "twilight", "bwr"])
def test_other_palettes_are_refused(name):
    with pytest.raises(UserError, match="in colour"):
        intensity(painted(HEAT, name), "x")


def test_red_hot_is_refused_by_name():
    picture = cv2.cvtColor(HEAT, cv2.COLOR_GRAY2BGR)
    picture[HEAT == 255] = (0, 0, 255)
    with pytest.raises(UserError, match="red-hot"):
        intensity(jpeg(picture), "x")


def assert_no_palette(photograph):
    """As it is, dimmed, under sodium lamps and at dusk."""
    for gains in ((1, 1, 1), (0.25, 0.25, 0.25), (0.2, 0.6, 1.2), (1, 0.4, 0.2)):
        with pytest.raises(UserError, match="in colour"):
            false_colour.identify(cv2.transform(photograph, np.diag(gains)), "x")


def test_drawn_photographs_are_no_palette():
    assert_no_palette(FIELDS)
    assert_no_palette(cv2.addWeighted(FIELDS, 0.3, np.dstack([HEAT] * 3), 0.7, 0))


def test_real_photographs_are_no_palette(shared):
    files = [*sorted(shared.glob("data/msrs/val/rgb/*"))[::3], *shared.glob("data/dronevehicle/*/*img/*")]
    files += [file for name in ("00016N", "00914N", "01262N") for file in shared.glob(f"data/msrs/*/rgb/{name}.jpg")]
    assert len(files) == 37  # the last three, tinted blue, come nearest to lava
    for file in files:
        assert_no_palette(cv2.imread(str(file)))


def test_djis_iron_red(shared):
    picture = cv2.imread(str(shared / "data/cameras/DJI_0003_T.JPG"))
    assert false_colour.identify(picture, "x").name == "iron red"
    levels = intensity(picture, "x")
    sky = [levels[top : top + 40, 20:200].mean() for top in range(20, 340, 40)]
    assert np.all(np.diff(sky) > 0)  # a clear sky warms towards the horizon
    assert sky[-1] + 30 < levels[420:500, 20:110].mean() < levels[470:500, 450:620].mean()  # then fence, sunlit sand
