"""Top-k and NMS with results of a fixed size, which choose alike in PyTorch and in an export."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from remotedet.geometry.upright_nms import upright_nms
from remotedet.ops.onnx_domain import DOMAIN, HEADER

# Logits are ranked in steps of 1 / GRADES, and then by position. Otherwise each runtime's rounding would order a plain
# stretch of ground in its own way.
GRADES, MAX_LOGIT = 128, 15
MAX_COUNT = 8192  # times any grade, still a whole number that float32 holds
ABSENT = -1.0 - GRADES * MAX_LOGIT  # the grade of a place that nothing fills

# The exporter inlines this function. It keeps the scores of the survivors and zeroes the others.
SURVIVORS_FUNCTION = f"""{HEADER}
Survivors (bounds, scores, limit, threshold) => (kept) {{
    chosen = NonMaxSuppression<center_point_box = 1>(bounds, scores, limit, threshold)
    values = GatherND(scores, chosen)
    zeros = Sub(scores, scores)
    kept = ScatterND(zeros, chosen, values)
}}
"""


def best_logits(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The grades and the indices of the best `count` of (B, N) logits, best first. N may be less than `count`."""
    grades = F.pad((logits.clamp(-MAX_LOGIT, MAX_LOGIT) * GRADES).round(), (0, count), value=ABSENT)
    grades, indices = _stable_top(grades, count)
    return grades, torch.where(grades > ABSENT, indices, 0)


def best_survivors(
    bounds: Sequence[Tensor], grades: Sequence[Tensor], threshold: float, count: int
) -> tuple[Tensor, Tensor]:
    """Greedy NMS within each group of (B, K, 4) upright boxes (cx, cy, w, h), which come best first.

    Gives (B, count) indices into the joined groups, best first, and a mask of the places that are filled. Both are on
    the CPU: this waits for the device.
    """
    if torch.onnx.is_in_onnx_export():
        left = [_suppress_in_onnx(*group, threshold) for group in zip(bounds, grades, strict=True)]
        best, indices = _stable_top(torch.cat(left, 1), count)
        return indices, best > ABSENT
    groups = np.repeat(np.arange(len(grades)), [some.shape[1] for some in grades])
    rows = torch.cat([torch.cat(list(bounds), 1), torch.cat(list(grades), 1)[..., None]], 2).cpu().numpy()
    chosen = np.full((len(rows), count), -1)
    for places, image in zip(chosen, rows, strict=True):
        present = np.flatnonzero((image[:, 4] > ABSENT) & np.isfinite(image).all(1))
        kept = present[upright_nms(image[present, :4], image[present, 4], groups[present], threshold, count)]
        places[: len(kept)] = kept
    return torch.from_numpy(chosen.clip(min=0)), torch.from_numpy(chosen >= 0)


def _stable_top(grades: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Top-k with the first of equals first. PyTorch and OpenVINO break ties as they like, so they are given none."""
    total, cut = grades.shape[1], grades.topk(count).values[:, -1:]
    positions = torch.arange(total, device=grades.device).float()
    chosen = ((grades - cut).clamp(-1, 1) * total - positions).topk(count).indices
    order = (grades.gather(1, chosen) * count - positions[:count]).topk(count).indices
    indices = chosen.gather(1, order)
    return grades.gather(1, indices), indices


def _suppress_in_onnx(bounds: Tensor, grades: Tensor, threshold: float) -> Tensor:
    count = grades.shape[1]
    ranks = torch.arange(count, 0, -1, dtype=grades.dtype).expand_as(grades)[:, None]  # which cannot tie
    inputs = bounds, ranks, torch.tensor([count]), torch.tensor([threshold])
    kept = torch.onnx.ops.symbolic(f"{DOMAIN}::Survivors", inputs, dtype=ranks.dtype, shape=ranks.shape, version=1)
    return torch.where(kept[:, 0] > 0, grades, ABSENT)
