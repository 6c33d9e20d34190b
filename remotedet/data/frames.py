"""A pair of files or arrays as the one array that the model sees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from remotedet.data import thermal
from remotedet.data.border import border_offset, crop
from remotedet.data.false_colour import identify
from remotedet.data.geo.header import read_geo_header
from remotedet.data.images import MAX_PIXELS, read_image
from remotedet.data.letterbox import fitted_size, resize
from remotedet.data.registration.common_view import CommonView
from remotedet.data.registration.homography import Size, size_of, warp
from remotedet.data.registration.rig import Rig, require_related
from remotedet.errors import UserError
from remotedet.modalities import CHANNELS, MODALITIES, channel_slices

Sources = Mapping[str, Path | np.ndarray]


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray  # (H, W, C) uint8: R, G, B, then thermal
    offset: int  # the width of the border that was cropped
    originals: Mapping[str, np.ndarray]  # uint8 for display, all as large as the first file: BGR rgb, grey tir
    view: CommonView | None = None  # what `pixels` shows, if a rig was applied

    @property
    def origin(self) -> np.ndarray:
        """Where `pixels` starts in the file."""
        return self.view.origin if self.view else np.full(2, self.offset)

    @property
    def size(self) -> Size:
        """How much of the file `pixels` covers."""
        return self.view.size if self.view else size_of(self.pixels)

    def fitted(self, imgsz: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that fill a (height, width) bound, and their (x, y) gains from the file's."""
        size = fitted_size(*self.size, imgsz)
        return resize(self.pixels, size)[0], np.divide(size, self.size)

    def only(self, modalities: Sequence[str]) -> "Frame":
        """For a model of one modality, where the other was read to settle the view."""
        if len(modalities) > 1 or self.pixels.shape[2] == CHANNELS[modalities[0]]:
            return self
        return replace(self, pixels=self.pixels[..., channel_slices(MODALITIES)[modalities[0]]].copy())


class _Registered(Mapping[str, np.ndarray]):
    """The thermal picture is enlarged to the RGB one's size only for those who look at it."""

    def __init__(self, pictures: dict[str, np.ndarray], matrix: np.ndarray) -> None:
        self._pictures, self._matrix = pictures, matrix

    def __getitem__(self, modality: str) -> np.ndarray:
        return self._thermal if modality == "tir" else self._pictures[modality]

    def __iter__(self) -> Iterator[str]:
        return iter(self._pictures)

    def __len__(self) -> int:
        return len(self._pictures)

    @cached_property
    def _thermal(self) -> np.ndarray:
        return warp(self._pictures["tir"], self._matrix, size_of(self._pictures["rgb"]), fill=0)


def read_frame(
    sources: Sources, border: int = 0, rig: Rig | None = None, imgsz: tuple[int, int] | None = None
) -> Frame:
    """Arrays are BGR, as OpenCV reads them. One camera alone needs no `rig`.

    A caller that will only ask for `fitted(imgsz)` may say so, which spares a warp at the RGB frame's full size.
    """
    pictures = read_pictures(sources)
    sizes = {modality: size_of(picture) for modality, picture in pictures.items()}
    if len(pictures) == 2:
        require_registered(sources, sizes, rig)
        if rig and (rig.homography or sizes["rgb"] != sizes["tir"]):
            return _registered(pictures, border, rig, imgsz)

    offset = border_offset(pictures.values(), border)
    if "tir" not in pictures:
        return Frame(cv2.cvtColor(crop(pictures["rgb"], offset), cv2.COLOR_BGR2RGB), offset, pictures)
    heat, pictures["tir"] = _windowed(pictures["tir"], offset)
    if "rgb" not in pictures:
        return Frame(crop(heat, offset)[..., None].copy(), offset, pictures)
    pixels = cv2.cvtColor(crop(pictures["rgb"], offset), cv2.COLOR_BGR2RGBA)
    pixels[..., 3] = crop(heat, offset)
    return Frame(pixels, offset, pictures)


def read_pictures(sources: Sources) -> dict[str, np.ndarray]:
    """Each whole and at its own size: rgb as 8-bit BGR, and tir as one channel of intensity."""
    names = source_names(sources)
    pictures = {modality: _load(sources[modality], names[modality]) for modality in MODALITIES if modality in sources}
    if len(pictures) == 2:
        _refuse_swap(pictures, names)
    if "tir" in pictures:
        pictures["tir"] = thermal.intensity(pictures["tir"], names["tir"])
    if "rgb" in pictures:
        pictures["rgb"] = _as_bgr(pictures["rgb"], names["rgb"])
    return pictures


def require_registered(sources: Sources, sizes: Mapping[str, Size], rig: Rig | None) -> None:
    """Refuses a pair whose sizes or georeferencing show that, with this rig or none, its pixels do not correspond."""
    names = source_names(sources)
    if rig is None and len(sources) == 2:
        placed = [
            header for header in map(read_geo_header, sources.values()) if header and header.transform is not None
        ]
        if len(placed) == 2 and not placed[0].same_grid(placed[1]):
            raise UserError(
                f"{names['rgb']} and {names['tir']} are georeferenced on different grids, which only predict aligns. "
                "Put both on one grid with gdalwarp, or give align=resize if they show just the same ground."
            )
    require_related(sizes, names, rig)


def source_names(sources: Sources) -> dict[str, str]:
    return {
        modality: f"the {modality} array" if isinstance(source, np.ndarray) else str(source)
        for modality, source in sources.items()
    }


def _registered(pictures: dict[str, np.ndarray], border: int, rig: Rig, imgsz: tuple[int, int] | None) -> Frame:
    borders = {modality: border_offset([picture], border) for modality, picture in pictures.items()}
    view = CommonView(rig, {modality: size_of(picture) for modality, picture in pictures.items()}, borders)
    heat, pictures["tir"] = _windowed(pictures["tir"], borders["tir"])
    pixels = view.stack(pictures["rgb"], heat, fitted_size(*view.size, imgsz) if imgsz else view.size)
    return Frame(pixels, borders["rgb"], _Registered(pictures, view.matrix), view)


def _windowed(picture: np.ndarray, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """The whole thermal picture in 8 bits, for the network and for display."""
    heat = thermal.apply_window(picture, thermal.contrast_window(crop(picture, offset)))
    return heat, picture if picture.dtype == np.uint8 else heat


def _load(source: Path | np.ndarray, name: str) -> np.ndarray:
    picture = source if isinstance(source, np.ndarray) else read_image(Path(source))
    if picture.ndim == 3 and picture.shape[2] == 1:
        picture = picture[..., 0]
    if picture.size == 0 or not (picture.ndim == 2 or (picture.ndim == 3 and picture.shape[2] in (3, 4))):
        raise UserError(f"{name} has shape {picture.shape}; expected (height, width), then 1, 3 or 4 channels if any.")
    if picture.dtype.kind not in "uif":
        raise UserError(f"{name} holds {picture.dtype} values, which are not supported. Scale it to uint8 or uint16.")
    if picture.shape[0] * picture.shape[1] > MAX_PIXELS:
        raise UserError(f"{name} is past the limit of {MAX_PIXELS:,} pixels. Cut it into parts.")
    return np.ascontiguousarray(picture)


def _as_bgr(picture: np.ndarray, name: str) -> np.ndarray:
    if picture.dtype not in (np.uint8, np.uint16):
        raise UserError(f"{name}: {picture.dtype} values are read only as thermal (tir). Save RGB images with 8 bits.")
    if picture.dtype == np.uint16:
        # Raw sensor counts would come out almost black.
        if picture.ndim == 2 or picture[..., :3].max() < 2**14:
            raise UserError(f"{name}: raw 16-bit data is read only as thermal (tir). Save RGB images with 8 bits.")
        picture = cv2.convertScaleAbs(picture, alpha=1 / 257)
    if picture.ndim == 2:
        return cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    return picture if picture.shape[2] == 3 else cv2.cvtColor(picture, cv2.COLOR_BGRA2BGR)


def _refuse_swap(pictures: dict[str, np.ndarray], names: dict[str, str]) -> None:
    """A night photograph has too little colour to be refused alone, but far more than a grey partner."""
    rgb, tir = pictures["rgb"], pictures["tir"]
    if tir.ndim == 2 or (rgb.ndim == 3 and rgb[::32, ::32, 0].tobytes() != rgb[::32, ::32, 2].tobytes()):
        return
    if rgb.min() == rgb.max() or thermal.colour_spread(tir).mean() <= 1 or thermal.colour_spread(rgb).any():
        return
    try:
        identify(_as_bgr(tir, names["tir"]), names["tir"])
    except UserError:
        raise UserError(
            f"{names['rgb']} is grey and {names['tir']} is in colour, in no known palette, so rgb and tir look "
            "swapped. If they are not, export the thermal image as white-hot grey."
        ) from None
