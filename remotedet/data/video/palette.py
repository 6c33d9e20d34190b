"""The palette of a false-colour thermal video, which a single dark or even frame may not tell."""

from contextlib import suppress

import numpy as np

from remotedet.data.false_colour import UnknownPaletteError, follows, identify, levels_in
from remotedet.data.palettes import Palette
from remotedet.data.thermal import colour_spread

GREY_SPREAD = 16  # compression tints grey by up to this


class VideoPalette:
    """A frame that tells its own palette comes first: a pilot can change it in flight, and some run the other way."""

    def __init__(self) -> None:
        self._palette: Palette | None = None

    def levels(self, picture: np.ndarray) -> np.ndarray:
        """A picture in no palette is returned as it is, to be read or refused as any image."""
        if picture.ndim == 2:
            return picture
        if colour_spread(picture).max() > GREY_SPREAD:
            with suppress(UnknownPaletteError):
                self._palette = identify(picture, "")
                return levels_in(picture, self._palette)
        return levels_in(picture, self._palette) if self._palette and follows(picture, self._palette) else picture
