"""Circular smooth labels: an angle as scores over bins that wrap round. Bin 0 is centred on -90 degrees."""

import math

import torch
from torch import Tensor

DECODE_REACH = 4  # bins on each side of the peak that refine it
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


def decode_angles(logits: Tensor) -> Tensor:
    """Radians, finer than a bin: the centre of mass around the peak. They may lie just past the wrap."""
    bins = logits.shape[-1]
    window = logits.argmax(-1, keepdim=True) + torch.arange(-DECODE_REACH, DECODE_REACH + 1, device=logits.device)
    # Squared scores fall off fast enough that cutting the window does not pull the mean to the peak's bin.
    weights = (2 * torch.nn.functional.logsigmoid(logits.gather(-1, window.remainder(bins)))).softmax(-1)
    return (weights * window).sum(-1) * (math.pi / bins) - math.pi / 2
