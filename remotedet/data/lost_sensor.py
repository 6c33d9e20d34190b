"""How a missing modality looks to the network in prediction: like padding."""

from collections.abc import Sequence

import numpy as np

from remotedet.data.letterbox import PAD_VALUE
from remotedet.modalities import CHANNELS, MODALITIES, channel_slices

_PLACES = channel_slices(MODALITIES)
_BOTH = sum(CHANNELS.values())
_LOOKS = 32, 4  # pixels between samples: nearly every frame is settled by the quick look


def lose_sensor(pixels: np.ndarray, modality: str) -> None:
    """Blanks one modality of an (H, W, 4) frame, in place."""
    pixels[..., _PLACES[modality]] = PAD_VALUE


def lose_dead_sensors(pixels: np.ndarray) -> None:
    """Blanks a modality of one flat grey, in place. Beside its padding, it would no longer look flat to the network."""
    if pixels.shape[2] == _BOTH:
        for modality, place in _PLACES.items():
            if all(_is_flat(pixels[::step, ::step, place]) for step in _LOOKS):
                lose_sensor(pixels, modality)


def _is_flat(values: np.ndarray) -> bool:
    shown = values[values != PAD_VALUE]  # a rig pads what only one camera sees
    return bool((shown == shown[:1]).all())


def with_all_sensors(pixels: np.ndarray, modalities: Sequence[str]) -> np.ndarray:
    """The (H, W, C) frame with a blank in place of a modality that the model takes and the frame lacks."""
    if len(modalities) == 1 or pixels.shape[2] == _BOTH:
        return pixels
    (present,) = (modality for modality, count in CHANNELS.items() if count == pixels.shape[2])
    both = np.full((*pixels.shape[:2], _BOTH), PAD_VALUE, np.uint8)
    both[..., _PLACES[present]] = pixels
    return both
