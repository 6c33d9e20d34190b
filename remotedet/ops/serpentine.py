"""The eight serpentine routes over a map, and the neighbourhood in which states are fused."""

from typing import NamedTuple

import torch
from torch import Tensor

DILATIONS = (1, 3, 5)
REACH = max(DILATIONS)
# (down, right) of each tap of the three 3x3 kernels. They share their centre, so 27 taps read 25 pixels.
TAPS = [(down * d, right * d) for d in DILATIONS for down in (-1, 0, 1) for right in (-1, 0, 1)]
NEIGHBOURS = sorted(set(TAPS))


class Start(NamedTuple):
    """A route leaves a corner along a row or a column, and turns back at each end."""

    by_columns: bool
    bottom: bool
    right: bool


# Rows from two opposite corners, then columns from the same two, then the mirror images of those four.
STARTS = [
    Start(by_columns, bottom, bottom != mirrored)
    for mirrored in (False, True)
    for by_columns in (False, True)
    for bottom in (False, True)
]


def serpentine_routes(height: int, width: int, directions: int, device: torch.device) -> Tensor:
    """(directions, height * width): the pixels in the order of their visits, for each of the first STARTS."""
    (row, along_row), (column, along_column) = _winding(height, width, device), _winding(width, height, device)
    row_starts, x = torch.stack([row, along_column]) * width, torch.stack([along_row, column])
    from_top = torch.stack([row_starts + x, row_starts + (width - 1) - x])
    return torch.stack([from_top, height * width - 1 - from_top], 2).flatten(0, 2)[:directions]


def _winding(lines: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The line of each visit, and its place on that line."""
    line, place = torch.arange(lines, device=device)[:, None], torch.arange(length, device=device)
    return line.expand(-1, length).flatten(), torch.where(line % 2 == 1, length - 1 - place, place).flatten()
