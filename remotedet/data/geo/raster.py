"""One modality's file, read by window: which bands hold its picture, and which pixels hold data."""

import math
import threading
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from remotedet.data.geo.gdal import import_rasterio, open_tiff
from remotedet.data.geo.georeference import Georeference
from remotedet.data.geo.header import GeoHeader, Sidecars
from remotedet.data.images import UnreadableImageError, read_image
from remotedet.data.registration.homography import Size
from remotedet.data.thermal import is_reading
from remotedet.errors import UserError

SAMPLE_PIXELS = 4_000_000
MAX_BLOCK_BYTES = 256 * 2**20  # a strip or tile is decoded whole
LARGEST_CLIPPED_PATCH = 64 * 64
_COLOURS = ("blue", "green", "red")
_THERMAL_NAMES = ("lwir", "thermal", "tir", "temperature")


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, points: np.ndarray, size: Size, margin: float = 0) -> "Window":
        """The part of a raster of that size that holds the points."""
        low, high = np.floor(points.min(0) - margin), np.ceil(points.max(0) + margin)
        return cls(*np.clip([low, high], 0, size).astype(int).ravel().tolist())

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def area(self) -> int:
        return math.prod(self.size)


class Raster:
    """`files` closes it. A file with no `header` is no TIFF, and is decoded whole."""

    def __init__(self, path: Path, header: GeoHeader | None, modality: str, files: ExitStack) -> None:
        self.name, self._turn = str(path), threading.Lock()  # a dataset serves one thread at a time
        self._dataset = dataset = files.enter_context(open_tiff(path) if header else _in_memory(path, files))
        self.size: Size = dataset.width, dataset.height
        self.dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        if self.dtype.kind == "c":
            raise UserError(f"{path} holds complex numbers, which are no picture.")
        if dataset.subdatasets:
            raise UserError(f"{path}: multi-page TIFFs are not supported. Save each page as its own image.")
        self._block, self._pixel_bytes = dataset.block_shapes[0][::-1], dataset.count * self.dtype.itemsize
        if math.prod(self._block) * self._pixel_bytes > MAX_BLOCK_BYTES:
            raise UserError(
                f"{path} is stored in blocks of over {MAX_BLOCK_BYTES >> 20} MiB, so it cannot be read by window. "
                "Copy it with gdal_translate -co TILED=YES."
            )
        roles = [role.name for role in dataset.colorinterp]
        self._bands = _picture_bands(roles, dataset.descriptions, modality, self.name)
        self._alpha = [roles.index("alpha") + 1] if "alpha" in roles else []
        self._palette = _palette(dataset, self._bands[0]) if roles[self._bands[0] - 1] == "palette" else None
        self._no_data = header.no_data if header else None
        self._mask = None
        flags = {flag.name for flag in dataset.mask_flag_enums[0]}
        if "per_dataset" in flags and "alpha" not in flags:
            self._mask = dataset.read_masks
        elif (beside := path.with_name(f"{path.name}.msk")).is_file():
            self._mask = files.enter_context(open_tiff(beside)).read
        self.georeference = None
        if header and header.transform is not None:
            self.georeference = _georeference(dataset, header.sidecars, self.name)

    @property
    def is_colour(self) -> bool:
        return len(self._bands) == 3 or self.has_palette

    @property
    def has_palette(self) -> bool:
        return self._palette is not None

    def cache_bytes(self, window: Window) -> int:
        """Room for the decoded strips or tiles that a window of this size touches, wherever it lies."""
        sides = zip(window.size, self._block, self.size, strict=True)
        blocks = math.prod(min(length // side + 2, -(-whole // side)) for length, side, whole in sides)
        return int(1.25 * blocks * math.prod(self._block) * (self._pixel_bytes + bool(self._mask)))

    def read(self, window: Window, step: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Grey (H, W) or BGR values, and where they are data. `step` keeps every so-manyth column."""
        rasterio, bands = import_rasterio(), self._bands + self._alpha
        span = ((window.top, window.bottom), (window.left, window.right))
        values = np.empty((*window.size[::-1], len(bands)), self.dtype)
        try:
            with self._turn:
                self._dataset.read(bands, window=span, out=values.transpose(2, 0, 1))
                mask = self._mask(1, window=span)[:, ::step] if self._mask else None
        except rasterio.errors.RasterioIOError:
            raise UnreadableImageError(f"{self.name}: the TIFF is truncated or damaged.") from None
        planes = values[:, ::step].transpose(2, 0, 1)
        valid = self._holds_data(planes[: len(self._bands)])
        if mask is not None:
            valid &= mask > 0
        if self._alpha:
            valid &= planes[-1] > 0
        if self._palette is not None:
            return self._palette[planes[0]], valid
        return np.ascontiguousarray(values[:, ::step, :3] if self.is_colour else planes[0]), valid

    def sample(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """As `read`, on an even grid of a bounded size. Overviews would average the extremes away."""
        step = math.ceil(math.sqrt(window.area / SAMPLE_PIXELS))
        if step == 1:
            return self.read(window)
        rows = (self.read(window._replace(top=top, bottom=top + 1), step) for top in range(*window[1::2], step))
        values, valid = zip(*rows, strict=True)
        return np.vstack(values), np.vstack(valid)

    def _holds_data(self, planes: np.ndarray) -> np.ndarray:
        valid = np.ones(planes.shape[1:], bool)
        if self._no_data is not None and abs(self._no_data) < 1e30:
            valid = np.logical_or.reduce([plane != self._no_data for plane in planes])
            if self.dtype == np.uint8 and self._no_data in (0, 255) and valid.any() and not valid.all():
                valid |= _clipped_patches(~valid)
        if self.dtype.kind == "f":
            for plane in planes:
                valid &= is_reading(plane)
        return valid


def _clipped_patches(missing: np.ndarray) -> np.ndarray:
    """A white roof or a black shadow can equal the no-data value. Unlike a collar, it is small and enclosed."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(missing.view(np.uint8), connectivity=4)
    clipped = stats[:, cv2.CC_STAT_AREA] <= LARGEST_CLIPPED_PATCH
    clipped[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return clipped[labels]


def _picture_bands(roles: list[str], descriptions: tuple[str | None, ...], modality: str, name: str) -> list[int]:
    """One band, or blue, green and red, counted from 1."""
    bands = [band for band, role in enumerate(roles, 1) if role != "alpha"]
    labels = [(description or "").strip().lower() for description in descriptions]
    if len(bands) == 1:
        return bands
    named = [band for band in bands if labels[band - 1].startswith(_THERMAL_NAMES)]
    if modality == "tir" and len(named) == 1:
        return named
    # GDAL calls the first three 8-bit bands red, green and blue unless told otherwise, so descriptions come first.
    for names in (labels, roles):
        if set(_COLOURS) <= set(names):
            return [names.index(colour) + 1 for colour in _COLOURS]
    if len(bands) == 3:
        return bands[::-1]
    wanted = "red, green and blue" if modality == "rgb" else "thermal"
    raise UserError(
        f"{name} has {len(bands)} bands and does not say which are {wanted}. Pick them with gdal_translate -b."
    )


def _palette(dataset: Any, band: int) -> np.ndarray:
    entries = dataset.colormap(band)
    colours = np.zeros((np.iinfo(dataset.dtypes[0]).max + 1, 3), np.uint8)
    colours[list(entries)] = [colour[2::-1] for colour in entries.values()]
    return colours


def _georeference(dataset: Any, sidecars: Sidecars, name: str) -> Georeference:
    rasterio = import_rasterio()
    transform = np.reshape(tuple(dataset.transform), (3, 3)) if sidecars.transform is None else sidecars.transform
    try:
        return Georeference(name, transform, rasterio.CRS.from_wkt(sidecars.wkt) if sidecars.wkt else dataset.crs)
    except rasterio.errors.CRSError:
        raise UserError(f"The .prj or .aux.xml beside {name} holds no valid coordinate system.") from None


def _in_memory(path: Path, files: ExitStack) -> Any:
    rasterio, planes = import_rasterio(), np.atleast_3d(read_image(path)).transpose(2, 0, 1)
    count, height, width = planes.shape
    memory = files.enter_context(rasterio.MemoryFile())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with memory.open(driver="GTiff", width=width, height=height, count=count, dtype=planes.dtype) as dataset:
            if count > 1:
                dataset.colorinterp = [rasterio.enums.ColorInterp[role] for role in (*_COLOURS, "alpha")[:count]]
            dataset.write(planes)
        return memory.open()
