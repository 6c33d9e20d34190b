"""How a missing modality looks to the network: like padding, in training and in prediction alike."""

from collections.abc import Sequence

import numpy as np

from remotedet.data.letterbox import PAD_VALUE
from remotedet.modalities import CHANNELS, MODALITIES, channel_slices

_PLACES = channel_slices(MODALITIES)
_BOTH = sum(CHANNELS.values())


def lose_sensor(pixels: np.ndarray, modality: str) -> None:
    """Blanks one modality of an (H, W, 4) frame, in place."""
    pixels[..., _PLACES[modality]] = PAD_VALUE


def with_all_sensors(pixels: np.ndarray, modalities: Sequence[str]) -> np.ndarray:
    """The (H, W, C) frame with a blank in place of a modality that the model takes and the frame lacks."""
    if len(modalities) == 1 or pixels.shape[2] == _BOTH:
        return pixels
    (present,) = (modality for modality, count in CHANNELS.items() if count == pixels.shape[2])
    both = np.full((*pixels.shape[:2], _BOTH), PAD_VALUE, np.uint8)
    both[..., _PLACES[present]] = pixels
    return both
