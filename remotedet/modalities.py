"""The sensors, and where each lies in a stacked image."""

from collections.abc import Sequence

CHANNELS = {"rgb": 3, "tir": 1}
MODALITIES = tuple(CHANNELS)


def channel_slices(modalities: Sequence[str]) -> dict[str, slice]:
    slices, start = {}, 0
    for modality in modalities:
        slices[modality] = slice(start, start + CHANNELS[modality])
        start += CHANNELS[modality]
    return slices
