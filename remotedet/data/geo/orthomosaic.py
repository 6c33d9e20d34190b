"""An RGB and a thermal raster as one scene on the RGB file's grid, read by window."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from remotedet.data.geo.gdal import gdal_session, import_rasterio
from remotedet.data.geo.georeference import Georeference
from remotedet.data.geo.header import SAME_PLACE, GeoHeader
from remotedet.data.geo.raster import Raster, Window
from remotedet.data.geo.raster_levels import Levels, colour_levels, thermal_levels
from remotedet.data.letterbox import PAD_VALUE, fitted_size, resize
from remotedet.data.registration.homography import Size, outline, project, shift, warp
from remotedet.data.registration.rig import Rig, require_related
from remotedet.data.tiling import Tile
from remotedet.errors import UserError
from remotedet.geometry import polygon_iou
from remotedet.log import LOGGER
from remotedet.modalities import CHANNELS, channel_slices

PREVIEW_SIDE = 4096
READ_PIXELS = 2048**2  # at a time, from either file
LEAST_CACHE, ROOMY_CACHE, MOST_CACHE = 16 * 2**20, 384 * 2**20, 2**31  # bytes

Mapper = Callable[[np.ndarray], np.ndarray]  # from one file's pixels to the other's


@contextmanager
def open_orthomosaic(
    pair: Mapping[str, Path], headers: Mapping[str, GeoHeader | None], rig: Rig | None = None
) -> Iterator["Orthomosaic"]:
    with gdal_session(), ExitStack() as files:
        yield Orthomosaic({key: Raster(pair[key], headers[key], key, files) for key in pair}, rig)


class Orthomosaic:
    """`size` is that of the RGB file, or of the only one. Tiles count from the corner of `region`, which both cover."""

    def __init__(self, rasters: dict[str, Raster], rig: Rig | None) -> None:
        self._rasters, self._levels = rasters, dict[str, Levels]()
        first = rasters.get("rgb") or rasters["tir"]
        self.modalities, self.size, self.georeference = tuple(rasters), first.size, first.georeference
        self.pairs_as_images = True  # the files line up without their georeferencing too
        self.region = Window(0, 0, *self.size)
        self._to_thermal: Mapper = np.asarray
        if len(rasters) == 2:
            self._relate(rasters["rgb"], rasters["tir"], rig)
        shown = fitted_size(*self.size, (PREVIEW_SIDE,) * 2) if max(self.size) > PREVIEW_SIDE else self.size
        self._preview = np.full((*shown[::-1], sum(CHANNELS[key] for key in rasters)), PAD_VALUE, np.uint8)

    @contextmanager
    def reading(self, tile_height: int) -> Iterator[None]:
        """Sizes GDAL's cache for tiles that come row by row, and settles the scene's levels."""
        with import_rasterio().Env(GDAL_CACHEMAX=self._cache_bytes(min(tile_height, math.isqrt(READ_PIXELS)))):
            for key, raster in self._rasters.items():
                levels = colour_levels if key == "rgb" else thermal_levels
                self._levels[key] = levels(raster, self._footprint(key, self.region))
            yield

    def read(self, tile: Tile, size: Size) -> tuple[np.ndarray, np.ndarray] | None:
        """The tile's (H, W, C) pixels at a (width, height), and where both files hold data. None if they do nowhere."""
        left, top, right, bottom = np.add(tile[:4], self.region[:2] * 2).tolist()
        pixels = np.full((*size[::-1], self._preview.shape[2]), PAD_VALUE, np.uint8)
        seen = np.zeros(size[::-1], bool)
        slabs = min(math.ceil(math.prod(tile.size) / READ_PIXELS), size[1], bottom - top)
        for start, stop in pairwise(np.linspace(0, size[1], slabs + 1).round().astype(int).tolist()):
            first, last = (top + round(row * (bottom - top) / size[1]) for row in (start, stop))
            if first < last and (slab := self._read_window(Window(left, first, right, last))):
                shape = size[0], stop - start
                pixels[start:stop] = resize(slab[0], shape)[0]
                seen[start:stop] = cv2.resize(slab[1].view(np.uint8), shape, interpolation=cv2.INTER_NEAREST_EXACT)
        return (pixels, seen) if seen.any() else None

    def previews(self) -> Iterator[np.ndarray]:
        """What has been read so far, at a bounded size: BGR for rgb, grey for tir."""
        for key, channels in channel_slices(self.modalities).items():
            yield cv2.cvtColor(self._preview, cv2.COLOR_RGB2BGR) if key == "rgb" else self._preview[..., channels.start]

    def _relate(self, rgb: Raster, tir: Raster, rig: Rig | None) -> None:
        from_thermal: Mapper
        if rgb.georeference and tir.georeference and not rig:
            self._to_thermal = partial(rgb.georeference.pixels_in, tir.georeference)
            from_thermal = partial(tir.georeference.pixels_in, rgb.georeference)
            moved = self._to_thermal(outline(rgb.size)) - outline(rgb.size)
            self.pairs_as_images = rgb.size == tir.size and bool(np.abs(moved).max() < SAME_PLACE)
            if not rgb.georeference.crs:
                self.georeference = Georeference(rgb.name, rgb.georeference.transform, tir.georeference.crs)
        else:
            matrix = _matrix_without_georeferencing(rgb, tir, rig)
            self._to_thermal, from_thermal = partial(project, np.linalg.inv(matrix)), partial(project, matrix)
            if tir.georeference and not rgb.georeference:
                place = tir.georeference
                self.georeference = Georeference(place.name, place.transform @ np.linalg.inv(matrix), place.crs)
        covered = Window.around(self._to_thermal(_edge(self.region)), tir.size)
        if covered.area:
            # The margin keeps a rounding error from adding a row or a column.
            self.region = Window.around(from_thermal(_edge(covered)), rgb.size, -SAME_PLACE)
        is_shared = covered.area and min(self.region.size) > 0
        if not is_shared or not polygon_iou([self._to_thermal(_corners(self.region))], [_corners(covered)]).any():
            cause = rig.name if rig else "their georeferencing"
            raise UserError(f"By {cause}, {rgb.name} and {tir.name} do not overlap. Are they of the same site?")

    def _footprint(self, key: str, window: Window) -> Window:
        return window if key == "rgb" else Window.around(self._to_thermal(_edge(window)), self._rasters[key].size)

    def _cache_bytes(self, rows: int) -> int:
        """Room for a row of tiles has each block decoded once. With less than one tile's, strips would thrash."""
        left, top, right, bottom = self.region
        x, y = (left + right) // 2, max((top + bottom - rows) // 2, top)
        one, across = (
            sum(raster.cache_bytes(self._footprint(key, window)) for key, raster in self._rasters.items())
            for window in (Window(x, y, x + rows, y + rows), Window(left, y, right, y + rows))
        )
        return max(LEAST_CACHE, min(across, ROOMY_CACHE), min(one, MOST_CACHE))

    def _read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray] | None:
        if "rgb" not in self._rasters:
            heat, seen = self._read_levels("tir", window)
            pixels = heat[..., None]
        else:
            bgr, seen = self._read_levels("rgb", window)
            pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA if "tir" in self._rasters else cv2.COLOR_BGR2RGB)
            if "tir" in self._rasters and seen.any():
                pixels[..., 3], covered = self._warped_thermal(window)
                seen &= covered
        if not seen.any():
            return None
        if not seen.all():
            np.copyto(pixels, PAD_VALUE, where=~seen[..., None])
        self._show(window, pixels)
        return pixels, seen

    def _read_levels(self, key: str, window: Window) -> tuple[np.ndarray, np.ndarray]:
        values, valid = self._rasters[key].read(window)
        return self._levels[key](values), valid

    def _warped_thermal(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """One homography stands in for the map between the files. Where it cannot, the window is halved."""
        (left, top, right, bottom), size = window, window.size
        probes = np.vstack([outline(size), np.multiply(size, [(0.5, 0.5), (0.5, 0), (0, 0.5)])])
        places = self._to_thermal(probes + window[:2])
        source = Window.around(places, self._rasters["tir"].size, margin=2)
        if not source.area:
            return np.zeros(size[::-1], np.uint8), np.zeros(size[::-1], bool)
        origin = places[0]  # OpenCV fits in float32
        fit = cv2.getPerspectiveTransform(np.float32(places[:4] - origin), np.float32(probes[:4]))
        is_exact = np.abs(project(fit, places - origin) - probes).max() < SAME_PLACE
        is_small = source.area <= 2 * READ_PIXELS and max(*size, *source.size) < 2**15 - 1  # OpenCV's limit
        if max(size) > 1 and not (is_exact and is_small):
            axis = int(size[0] > size[1])
            x, y = ((left + right) // 2, top) if axis else (left, (top + bottom) // 2)
            first = Window(left, top, x, bottom) if axis else Window(left, top, right, y)
            heats, masks = zip(*map(self._warped_thermal, (first, Window(x, y, right, bottom))), strict=True)
            return np.concatenate(heats, axis), np.concatenate(masks, axis)
        heat, valid = self._read_levels("tir", source)
        matrix = fit @ shift(*(source[:2] - origin))
        if valid.all() and (places >= source[:2]).all() and (places <= source[2:]).all():
            return warp(heat, matrix, size), np.ones(size[::-1], bool)
        # Dividing by the weight of the real readings keeps no-data from darkening its neighbours.
        weight = warp(valid * np.uint8(255), matrix, size, fill=0)
        return cv2.divide(warp(heat * valid, matrix, size, fill=0), weight, scale=255), weight > 127

    def _show(self, window: Window, pixels: np.ndarray) -> None:
        zoom = np.divide(self._preview.shape[1::-1], self.size)
        left, top, right, bottom = (np.reshape(window, (2, 2)) * zoom).round().astype(int).ravel().tolist()
        if left < right and top < bottom:
            self._preview[top:bottom, left:right] = resize(pixels, (right - left, bottom - top))[0]


def _matrix_without_georeferencing(rgb: Raster, tir: Raster, rig: Rig | None) -> np.ndarray:
    """From thermal pixels to RGB ones. Files of one size are taken to share the grid that one of them states."""
    sizes = {"rgb": rgb.size, "tir": tir.size}
    if not rig and rgb.size != tir.size:
        placed, bare = (rgb, tir) if rgb.georeference else (tir, rgb)
        raise UserError(
            f"{placed.name} is georeferenced, but {bare.name} is not and has another size. Export it with its "
            "georeferencing, give align=resize if both show just the same ground, or run `remotedet align`."
        )
    require_related(sizes, {"rgb": rgb.name, "tir": tir.name}, rig)
    if rig and rgb.georeference and tir.georeference:
        LOGGER.warning(f"align={rig.name} takes the place of the georeferencing of {tir.name}.")
    return rig.matrix(sizes) if rig else np.eye(3)


def _corners(window: Window) -> np.ndarray:
    return outline(window.size) + window[:2]


def _edge(window: Window) -> np.ndarray:
    """Points along the sides, which another projection bends."""
    corners = _corners(window)
    return np.linspace(corners, np.roll(corners, -1, 0), 16, endpoint=False).reshape(-1, 2)
