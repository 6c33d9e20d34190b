"""Circular smooth labels: an angle as scores over bins that wrap round. Bin 0 is centred on -90 degrees."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

DECODE_REACH = math.radians(30.5)
DECODE_SHARPNESS = 3.0
HARMONIC_GAIN = 30.0


def harmonic_emphasis(bins: int) -> Tensor:
    """An invertible (bins, bins) matrix that multiplies harmonic k of the angle logits by 1 + HARMONIC_GAIN / k.

    Free bins learn one by one, each from the few objects at its angle and from 1 / bins of a mean loss. Through this
    matrix a linear layer can express just the same logits, but every object teaches all the bins near its own.
    """
    harmonics = torch.arange(bins // 2 + 1).clamp(min=1)
    return torch.fft.irfft(torch.fft.rfft(torch.eye(bins)) * (1 + HARMONIC_GAIN / harmonics), bins)


def encode_angles(angles: Tensor, bins: int, sigma: float, radius: float) -> Tensor:
    """A periodic Gaussian around each angle (radians), zero from `radius` on. `sigma` and `radius` are degrees."""
    centres = torch.arange(bins, device=angles.device) * (180 / bins) - 90
    distance = ((centres - angles.rad2deg()[:, None] + 90).remainder(180) - 90).abs()
    # Clamped because the far tail is denormal, which processors handle slowly.
    return torch.exp(-0.5 * (distance / sigma).square().clamp(max=100)) * (distance < radius)


def bin_offsets(bins: int) -> Tensor:
    """(bins, bins): the signed way from bin i to bin j, in radians."""
    index = torch.arange(bins)
    return ((index - index[:, None] + bins // 2) % bins - bins // 2) * (math.pi / bins)


def decode_angles(logits: Tensor, offsets: Tensor) -> Tensor:
    """Radians, finer than a bin: the centre of mass around the peak. They may lie just past the wrap."""
    peak = logits.argmax(-1)
    # The reach leaves out a square's second peak. It is wide enough that a tie between neighbours changes nothing.
    outside = torch.where(offsets.abs() > DECODE_REACH, -1e4, 0.0)
    weights = (logits * DECODE_SHARPNESS + F.embedding(peak, outside)).softmax(-1)
    return peak * (math.pi / len(offsets)) - math.pi / 2 + (weights * F.embedding(peak, offsets)).sum(-1)
