"""Checks an exported network against PyTorch."""

import numpy as np
import torch

from remotedet.errors import UserError
from remotedet.export.exported import Inputs, Network, named_inputs
from remotedet.export.metadata import Metadata
from remotedet.export.onnx_graph import DecodedNetwork
from remotedet.modalities import CHANNELS

TOLERANCE = 1e-3  # relative and absolute
# Rounding decides between angle bins that tie, and a barely trained model has many. A real fault moves most angles.
MAX_TIED_SHARE = 0.05


def check_inputs(metadata: Metadata) -> list[Inputs]:
    """Blocky noise, never the traced input. A dynamic export gets other sizes and batches too."""
    random, stride, modalities = np.random.default_rng(0), metadata.stride, metadata.card.modalities
    shapes = [(1, *metadata.shape)] if metadata.shape else [(1, 6 * stride, 11 * stride), (3, 3 * stride, stride)]
    channels, inputs = sum(CHANNELS[modality] for modality in modalities), []
    for batch, height, width in shapes:
        blocks = random.integers(0, 200, (batch, height // 8 + 1, width // 8 + 1, channels)).repeat(8, 1).repeat(8, 2)
        frames = blocks[:, :height, :width] + random.integers(0, 56, (batch, height, width, channels))
        inputs.append(named_inputs(list(frames.astype(np.uint8)), modalities))
    return inputs


def verify(exported: Network, network: DecodedNetwork, inputs: Inputs, tied_share: float = MAX_TIED_SHARE) -> None:
    with torch.inference_mode():
        expected = network(*map(torch.from_numpy, inputs.values())).numpy()
    found = exported(inputs)
    if found.shape != expected.shape:
        raise UserError(
            f"The export gives shape {found.shape} where PyTorch gives {expected.shape}. Nothing was written."
        )
    most_strays = int(network.detector.head.stray_share * expected.shape[1])
    pairs = [_paired(*image, most_strays) for image in zip(found, expected, strict=True)]
    found, expected = (np.concatenate(side) for side in zip(*pairs, strict=True))
    error = found - expected
    error[:, 4] = (error[:, 4] + np.pi / 2) % np.pi - np.pi / 2
    wrong = ~_tolerable(error, expected)
    if np.delete(wrong, 4, 1).any() or wrong[:, 4].sum() > max(tied_share * len(wrong), 1):
        raise UserError(
            f"The export disagrees with PyTorch in {wrong.sum():,} values, by up to {np.abs(error).max():.3g}. "
            "Nothing was written."
        )


def _tolerable(error: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(error) <= TOLERANCE * (1 + np.abs(expected))  # NaN is not


def _paired(found: np.ndarray, expected: np.ndarray, most_strays: int) -> tuple[np.ndarray, np.ndarray]:
    """One image's rows, side by side. A head that ranks its rows can swap a few, and lose a few at its cut-off.

    Rows that pair with no other are left out, unless they are too many or not finite: then nothing is changed.
    """
    ours, theirs = np.delete(expected, 4, 1), np.delete(found, 4, 1)
    partners = np.arange(len(ours))
    moved = np.flatnonzero(~_tolerable(theirs - ours, ours).all(1))
    free, strays = moved, 0
    for row in moved:
        alike = np.flatnonzero(_tolerable(theirs[free] - ours[row], ours[row]).all(1))
        partners[row], free = free[alike[0]] if len(alike) else -1, np.delete(free, alike[:1])
        strays += not len(alike)
        if strays > most_strays or not np.isfinite(theirs[row]).all():
            return found, expected
    return found[partners[partners >= 0]], expected[partners >= 0]
