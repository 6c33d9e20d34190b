"""The options that cut a large scene into tiles, in train, val and predict."""

from dataclasses import dataclass
from typing import Any

from remotedet.options.parsers import MAX_IMGSZ, items, number, option


def tile_side(value: Any) -> int:
    if str(value).lower() in ("0", "false"):
        return 0
    try:
        return number(int, 32, MAX_IMGSZ)(value)
    except ValueError as error:
        raise ValueError(f"{error}, or 0 for no tiling") from None


def pixels(value: Any) -> int:
    try:
        return number(int, 0, MAX_IMGSZ)(value)
    except ValueError:
        raise ValueError("a whole number of pixels, such as 200") from None


def scale_list(value: Any) -> tuple[float, ...]:
    scales = {number(float, 0.01, 8)(item) for item in items(value)}
    if not scales:
        raise ValueError("one or more numbers, such as 0.5,1,1.5")
    return tuple(sorted(scales))


@dataclass(frozen=True)
class TileOptions:
    tile: int | None = option(None, tile_side, "side of the tiles that scenes are cut into; 0 is off (as trained)")
    overlap: int | None = option(None, pixels, "pixels that neighbouring tiles share (200, at most 40% of a tile)")
    tile_scales: tuple[float, ...] | None = option(None, scale_list, "zooms at which a scene is tiled (1)")
