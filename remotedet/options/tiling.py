"""The options that cut a large scene into tiles, in train, val and predict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TileOptions:
    pass
