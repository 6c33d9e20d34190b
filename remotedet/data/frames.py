"""A pair of files or arrays as the one array that the model sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from remotedet.data import thermal
from remotedet.data.border import border_offset, crop
from remotedet.data.images import MAX_PIXELS, read_image
from remotedet.errors import UserError
from remotedet.modalities import MODALITIES


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray  # (H, W, C) uint8: R, G, B, then thermal
    offset: int  # pixels cropped from each side
    originals: dict[str, np.ndarray]  # uncropped uint8, for display: BGR for rgb, grey for tir

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def read_frame(sources: Mapping[str, Path | np.ndarray], border: int = 0) -> Frame:
    """Arrays are BGR, as OpenCV reads them."""
    names = {
        modality: f"the {modality} array" if isinstance(source, np.ndarray) else str(source)
        for modality, source in sources.items()
    }
    pictures = {modality: _load(sources[modality], names[modality]) for modality in MODALITIES if modality in sources}
    if len(pictures) == 2:
        require_equal_sizes([(names[key], (picture.shape[1], picture.shape[0])) for key, picture in pictures.items()])
        _refuse_swap(pictures, names)
    if "tir" in pictures:
        pictures["tir"] = thermal.intensity(pictures["tir"], names["tir"])
    if "rgb" in pictures:
        pictures["rgb"] = _as_bgr(pictures["rgb"], names["rgb"])

    offset = border_offset(pictures.values(), border)
    if "tir" not in pictures:
        return Frame(cv2.cvtColor(crop(pictures["rgb"], offset), cv2.COLOR_BGR2RGB), offset, pictures)

    scene = crop(pictures["tir"], offset)
    window = thermal.contrast_window(scene)
    if scene.dtype == np.uint8:
        heat = thermal.apply_window(scene, window)
    else:
        pictures["tir"] = thermal.apply_window(pictures["tir"], window)
        heat = crop(pictures["tir"], offset)
    if "rgb" not in pictures:
        return Frame(heat[..., None].copy(), offset, pictures)
    pixels = cv2.cvtColor(crop(pictures["rgb"], offset), cv2.COLOR_BGR2RGBA)
    pixels[..., 3] = heat
    return Frame(pixels, offset, pictures)


def require_equal_sizes(named_sizes: list[tuple[str, tuple[int, int]]]) -> None:
    if len({size for _, size in named_sizes}) > 1:
        sizes = " but ".join(f"{name} is {width}x{height}" for name, (width, height) in named_sizes)
        raise UserError(
            f"{sizes}. The two must be registered to the same size first, so that a pixel shows the same spot in "
            "both: warp one onto the other, for example with cv2.findHomography and cv2.warpPerspective."
        )


def _load(source: Path | np.ndarray, name: str) -> np.ndarray:
    picture = source if isinstance(source, np.ndarray) else read_image(Path(source))
    if picture.ndim == 3 and picture.shape[2] == 1:
        picture = picture[..., 0]
    if picture.size == 0 or not (picture.ndim == 2 or (picture.ndim == 3 and picture.shape[2] in (3, 4))):
        raise UserError(f"{name} has shape {picture.shape}; expected (height, width), then 1, 3 or 4 channels if any.")
    if picture.dtype not in (np.uint8, np.uint16):
        raise UserError(f"{name} holds {picture.dtype} values, which are not supported. Scale it to uint8 or uint16.")
    if picture.shape[0] * picture.shape[1] > MAX_PIXELS:
        raise UserError(f"{name} is past the limit of {MAX_PIXELS:,} pixels. Cut it into parts.")
    return np.ascontiguousarray(picture)


def _as_bgr(picture: np.ndarray, name: str) -> np.ndarray:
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
    rgb = pictures["rgb"]
    if rgb.ndim == 3 and rgb[::32, ::32, 0].tobytes() != rgb[::32, ::32, 2].tobytes():
        return
    is_blank = rgb.min() == rgb.max()
    if not is_blank and thermal.colour_spread(pictures["tir"]).mean() > 1 and not thermal.colour_spread(rgb).any():
        raise UserError(
            f"{names['rgb']} is grey and {names['tir']} is in colour, so rgb and tir look swapped. "
            "If they are not, export the thermal image as white-hot grey."
        )
