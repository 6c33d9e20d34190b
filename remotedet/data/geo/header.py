"""Where a TIFF says that it lies, from its tags and the text files beside it. Needs no GDAL and reads no pixels."""

import struct
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from remotedet.data.images import read_tiff_tags
from remotedet.data.registration.homography import Size, outline, project, shift
from remotedet.errors import UserError

_WIDTH, _HEIGHT, _NO_DATA = 256, 257, 42113
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, _KEY_NUMBERS = 33550, 33922, 34264, 34735, 34736
_RASTER_TYPE, _PIXEL_IS_POINT, _GEOGRAPHIC, _PROJECTED, _USER_DEFINED = 1025, 2, 2048, 3072, 32767
_WORLD_FILES = (".tfw", ".TFW", ".tifw", ".tiffw", ".wld")
SAME_PLACE = 0.1  # pixels


@dataclass(frozen=True)
class Sidecars:
    """What GIS programs keep beside a file. As in GDAL, an .aux.xml outranks the tags, and they a world file."""

    transform: np.ndarray | None = None
    wkt: str = ""
    no_data: float | None = None


@dataclass(frozen=True)
class GeoHeader:
    size: Size
    transform: np.ndarray | None  # from pixels to the coordinate system
    system: Any  # equal for two files that state the same coordinate system in the same way
    control_points: tuple[float, ...]  # of a file that has these in place of a grid
    no_data: float | None
    sidecars: Sidecars

    def same_grid(self, other: "GeoHeader") -> bool:
        if self.transform is None or other.transform is None or self.size != other.size:
            return False
        corners = outline(self.size)
        moved = project(np.linalg.inv(other.transform) @ self.transform, corners)
        same_system = self.system == other.system or not (self.system and other.system)
        return same_system and bool(np.abs(moved - corners).max() < SAME_PLACE)


def read_geo_header(source: Path | np.ndarray) -> GeoHeader | None:
    """None for anything but a TIFF. A damaged one is left for the image reader to name."""
    if not isinstance(source, Path) or source.suffix.lower() not in (".tif", ".tiff"):
        return None
    try:
        tags = _read_tags(source)
        size, keys, ties = (int(tags[_WIDTH]), int(tags[_HEIGHT])), _inline_keys(tags), tags.get(_TIE_POINTS, ())
        transform, no_data = _transform(tags, keys), float(tags[_NO_DATA]) if _NO_DATA in tags else None
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, OverflowError, struct.error):
        return None
    code = keys.get(_PROJECTED) or keys.get(_GEOGRAPHIC)
    system = (keys, tags.get(_KEY_NUMBERS)) if code == _USER_DEFINED else code
    sidecars = _read_sidecars(source, transform is not None, code is not None)
    transform = transform if sidecars.transform is None else sidecars.transform
    if transform is not None and not (np.isfinite(transform).all() and np.linalg.det(transform)):
        raise UserError(f"{source}: its georeferencing gives the pixels no size. Export it again.")
    no_data = no_data if sidecars.no_data is None else sidecars.no_data
    return GeoHeader(size, transform, sidecars.wkt or system, ties if transform is None else (), no_data, sidecars)


def _read_tags(path: Path) -> dict[int, Any]:
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow warns of a truncated directory
        tags = read_tiff_tags(stream)
        wanted = (_WIDTH, _HEIGHT, _NO_DATA, _PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, _KEY_NUMBERS)
        return {tag: tags[tag] for tag in wanted if tag in tags}


def _inline_keys(tags: dict[int, Any]) -> dict[int, int]:
    directory = tags.get(_KEYS, ())
    entries = (directory[start : start + 4] for start in range(4, len(directory) - 3, 4))
    return {key: value for key, location, _, value in entries if not location}


def _transform(tags: dict[int, Any], keys: dict[int, int]) -> np.ndarray | None:
    if _PIXEL_SCALE in tags and _TIE_POINTS in tags and all(tags[_PIXEL_SCALE][:2]):
        (column, row, _, x, y), (across, down) = tags[_TIE_POINTS][:5], tags[_PIXEL_SCALE][:2]
        matrix = shift(x, y) @ np.diag([across, -abs(down), 1]) @ shift(-column, -row)
    elif _TRANSFORMATION in tags:
        matrix = np.vstack([np.reshape(tags[_TRANSFORMATION], (4, 4))[:2, [0, 1, 3]], (0, 0, 1)])
    else:
        return None
    return matrix @ shift(-0.5, -0.5) if keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT else matrix


def _read_sidecars(path: Path, has_grid: bool, has_system: bool) -> Sidecars:
    transform, wkt, no_data = None, "", None
    try:
        if (file := path.with_name(f"{path.name}.aux.xml")).is_file() and file.stat().st_size:
            root = ElementTree.parse(file)
            wkt = root.findtext("SRS", "").strip()
            if numbers := root.findtext("GeoTransform"):
                transform = np.vstack([np.array(numbers.split(","), float).reshape(2, 3)[:, [1, 2, 0]], (0, 0, 1)])
            if number := root.findtext("PAMRasterBand/NoDataValue"):
                no_data = float(number)
        for suffix in () if has_grid else _WORLD_FILES:
            if transform is None and (file := path.with_suffix(suffix)).is_file():
                columns = np.array(file.read_text("utf-8-sig").replace(",", ".").split()[:6], float).reshape(3, 2)
                transform = np.vstack([columns.T, (0, 0, 1)]) @ shift(-0.5, -0.5)  # it places the first pixel's centre
        is_placed = has_grid or transform is not None
        if is_placed and not (wkt or has_system) and (file := path.with_suffix(".prj")).is_file():
            wkt = file.read_text("utf-8-sig").strip()
    except (ValueError, ElementTree.ParseError) as error:
        raise UserError(f"{file} cannot be read ({error}). Mend it, or move it away from {path.name}.") from None
    return Sidecars(transform, wkt, no_data)
