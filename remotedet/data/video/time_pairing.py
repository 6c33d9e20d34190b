"""Which frames of two videos show the same moment."""

import math
from collections.abc import Iterable, Iterator

from remotedet.data.video.reader import Shot

_TIE = 1e-3  # seconds; Matroska rounds times to this


def pair_by_time(
    rgb: Iterable[Shot], tir: Iterable[Shot], delay: float, tolerance: float
) -> Iterator[tuple[Shot, Shot]]:
    """Frames that are each other's nearest, and at most `tolerance` seconds apart. None is used twice.

    What the RGB video shows at t, the thermal one shows at t + `delay`.
    """

    def gap(colour: Shot | None, heat: Shot | None) -> float:
        return abs(heat.time - delay - colour.time) if colour and heat else math.inf

    colours, heats = iter(rgb), iter(tir)
    colour, heat = next(colours, None), next(heats, None)
    next_colour, next_heat = next(colours, None), next(heats, None)
    while colour and heat:
        apart, colour_is_first = gap(colour, heat), colour.time < heat.time - delay
        rival = gap(next_colour, heat) if colour_is_first else gap(colour, next_heat)
        paired = apart <= min(tolerance, rival + _TIE)
        if paired:
            yield colour, heat
        if paired or colour_is_first:
            colour, next_colour = next_colour, next(colours, None)
        if paired or not colour_is_first:
            heat, next_heat = next_heat, next(heats, None)
