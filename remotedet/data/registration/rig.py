"""How a pair of cameras relate, and the rig.yaml that records it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from remotedet.data.registration.homography import Size, from_opencv, keeps_whole, stretch, to_opencv
from remotedet.errors import UserError
from remotedet.modalities import MODALITIES
from remotedet.yaml_file import read_yaml

FORMAT = "remotedet-rig"
FORMAT_VERSION = 1
RESIZE = "resize"
_HEADING = "# Sizes are width, height. The homography takes thermal pixels to RGB pixels, as in cv2.warpPerspective.\n"


@dataclass(frozen=True)
class Rig:
    """With no homography, the cameras share a field of view, whatever their sizes."""

    name: str = field(compare=False)
    sizes: tuple[Size, ...] = ()  # of the RGB and the thermal frames
    homography: tuple[tuple[float, ...], ...] = ()  # as the file has it

    @classmethod
    def from_matrix(cls, name: str, sizes: Mapping[str, Size], matrix: np.ndarray) -> "Rig":
        stored = to_opencv(matrix)
        rows = tuple(tuple(float(f"{value:.10g}") for value in row) for row in stored / stored[2, 2])
        return cls(name, (sizes["rgb"], sizes["tir"]), rows)

    def matrix(self, sizes: Mapping[str, Size]) -> np.ndarray:
        """From the thermal file's coordinates to the RGB file's."""
        return from_opencv(np.array(self.homography)) if self.homography else stretch(sizes["tir"], sizes["rgb"])

    def content(self) -> dict[str, Any]:
        """As plain data, for a file or a checkpoint."""
        stamp = {"format": FORMAT, "format_version": FORMAT_VERSION}
        if not self.homography:
            return stamp | {RESIZE: True}
        sizes = {f"{modality}_size": list(size) for modality, size in zip(MODALITIES, self.sizes, strict=True)}
        return stamp | sizes | {"homography": [list(row) for row in self.homography]}

    def save(self, path: Path) -> None:
        text = yaml.safe_dump(self.content(), sort_keys=False, default_flow_style=None)
        path.write_text(_HEADING + text, encoding="utf-8")


def load_rig(align: str | Rig | None) -> Rig | None:
    """What `align=` names. A file is parsed again only once it has changed."""
    if align is None or isinstance(align, Rig):
        return align
    if align.lower() == RESIZE:
        return Rig(RESIZE)
    path = Path(align) / "rig.yaml" if Path(align).is_dir() else Path(align)
    if not path.is_file():
        raise UserError(f"There is no rig at {path}. align takes the rig.yaml that `remotedet align` wrote, or resize.")
    status = path.stat()
    return _read_rig(path.absolute(), (status.st_mtime_ns, status.st_size))


@lru_cache(8)
def _read_rig(path: Path, _edition: tuple[int, int]) -> Rig:
    return parse_rig(read_yaml(path), str(path))


def parse_rig(content: Mapping[str, Any], name: str) -> Rig:
    if content.get("format") != FORMAT:
        raise UserError(f"{name} is not a rig file. `remotedet align rgb=PATH tir=PATH` writes one.")
    found = content.get("format_version")
    if isinstance(found, int) and found > FORMAT_VERSION:
        raise UserError(f"{name} has format {found}, and this remotedet reads {FORMAT_VERSION}. Upgrade remotedet.")
    if found != FORMAT_VERSION:
        raise UserError(f"{name} needs the line 'format_version: {FORMAT_VERSION}', with no quotes.")
    if content.get(RESIZE) is True:
        return Rig(name)
    sizes = tuple(_size(content, f"{modality}_size", name) for modality in MODALITIES)
    try:
        matrix = np.array(content.get("homography"), np.float64).reshape(3, 3)
    except (TypeError, ValueError):
        raise UserError(f"{name}: 'homography' must be three rows of three numbers.") from None
    if not (np.isfinite(matrix).all() and keeps_whole(from_opencv(matrix), sizes[1])):
        raise UserError(f"{name}: 'homography' folds or flattens the thermal frame, which no pair of cameras does.")
    return Rig(name, sizes, tuple(map(tuple, matrix.tolist())))


def _size(content: Mapping[str, Any], key: str, name: str) -> Size:
    match content.get(key):
        case [int(width), int(height)] if min(width, height) > 0:
            return width, height
    raise UserError(f"{name}: '{key}' must be a width and a height, such as [640, 512].")


def require_related(sizes: Mapping[str, Size], names: Mapping[str, Any], rig: Rig | None) -> None:
    """Refuses a pair's frames unless their sizes are equal, or those that the rig was measured on."""
    found = [f"{names[modality]} is {width}x{height}" for modality, (width, height) in sizes.items()]
    if rig is None and len(set(sizes.values())) > 1:
        raise UserError(
            f"{' but '.join(found)}, so they must be registered first. Run `remotedet align rgb=PATH tir=PATH` on a "
            "few pairs, and give its result as align=rig.yaml. If both show just the same view, give align=resize."
        )
    if rig and rig.sizes and any(size != rig.sizes[MODALITIES.index(modality)] for modality, size in sizes.items()):
        raise UserError(
            "{} is for RGB frames of {}x{} and thermal ones of {}x{}, ".format(rig.name, *rig.sizes[0], *rig.sizes[1])
            + f"but {' and '.join(found)}. Run `remotedet align` on these frames."
        )
