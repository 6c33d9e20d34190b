"""Where a scene's tiles lie. Nothing here knows where the pixels come from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from remotedet.errors import UserError
from remotedet.options.tiling import TileOptions

OVERLAP = 200
LARGEST_DEFAULT_OVERLAP = 0.4  # of a tile
MAX_TILES = 100_000  # of one scene at one scale


class Tile(NamedTuple):
    """A window in the scene's own pixels, and the zoom at which the network sees it."""

    left: int
    top: int
    right: int
    bottom: int
    scale: float

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    def crop(self, scene: np.ndarray) -> np.ndarray:
        return scene[self.top : self.bottom, self.left : self.right]


@dataclass(frozen=True)
class Tiling:
    """`side` and `overlap` count pixels after the zoom."""

    side: int
    overlap: int
    scales: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        if self.overlap >= self.side:
            raise UserError(f"overlap={self.overlap} must be less than tile={self.side}. Both are in pixels.")

    def __str__(self) -> str:
        return f"tile={self.side} overlap={self.overlap} tile_scales={','.join(f'{scale:g}' for scale in self.scales)}"

    def resized(self, side: int) -> "Tiling":
        """The same windows, each brought to `side` pixels."""
        gain = side / self.side
        return Tiling(side, int(self.overlap * gain), tuple(scale * gain for scale in self.scales))

    def tiles(self, size: tuple[int, int]) -> list[Tile]:
        """They cover a (width, height) scene at each scale, evenly spaced, and never reach outside it."""
        tiles = []
        for scale in self.scales:
            columns, rows = (self._spans(length, scale) for length in size)
            if len(columns) * len(rows) > MAX_TILES:
                raise UserError(
                    f"{self} cuts a {size[0]}x{size[1]} scene into over {MAX_TILES:,} tiles. "
                    "Use larger tiles, less overlap or smaller scales."
                )
            tiles += [Tile(left, top, right, bottom, scale) for top, bottom in rows for left, right in columns]
        return tiles

    def input_size(self, tile: Tile) -> tuple[int, int]:
        """The tile's width and height after the zoom."""
        width, height = (min(max(round(length * tile.scale), 1), self.side) for length in tile.size)
        return width, height

    def _spans(self, length: int, scale: float) -> list[tuple[int, int]]:
        side = min(math.ceil(self.side / scale - 1e-6), length)
        step = max(side - math.ceil(self.overlap / scale - 1e-6), 1)
        starts = np.linspace(0, length - side, math.ceil((length - side) / step) + 1).round().astype(int)
        return [(start, start + side) for start in starts.tolist()]


def choose_tiling(given: TileOptions, default: Tiling | None = None) -> Tiling | None:
    """What the options leave open comes from `default`, whose overlap suits only its own tile."""
    side = default.side if given.tile is None and default else given.tile
    if side is None and (given.overlap is not None or given.tile_scales):
        raise UserError("overlap= and tile_scales= need tile=, such as tile=1024.")
    if not side:
        return None
    usual = default.overlap if default and default.side == side else min(OVERLAP, int(LARGEST_DEFAULT_OVERLAP * side))
    scales = given.tile_scales or (default.scales if default else (1.0,))
    return Tiling(side, usual if given.overlap is None else given.overlap, tuple(scales))


def stored_tiling(values: dict) -> TileOptions:
    """The tile options among those of a checkpoint, an export or a recipe, any of which may lack them."""
    scales = values.get("tile_scales")
    return TileOptions(values.get("tile"), values.get("overlap"), tuple(scales) if scales else None)
