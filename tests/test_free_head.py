import math

import numpy as np
import pytest
import torch
from torch import nn

from remotedet.engine.muon import Muon, orthogonalise
from remotedet.geometry import boxes_to_corners, polygon_iou
from remotedet.nn.heads.free_boxes import OUTPUTS, cell_grid, decode_sides
from remotedet.nn.heads.free_head import FreeHead
from remotedet.nn.heads.free_loss import assign, nearby_cells, overlap
from remotedet.options import TrainOptions

STRIDES = (8, 16, 32)
OPTIONS = TrainOptions(box=2, cls=1, angle=0.3, csl_sigma=6)


def blank_maps(side=96, channels=16, device="cpu"):
    return [torch.zeros(1, side // stride, side // stride, channels, device=device) for stride in STRIDES]


def iou(first, second):
    return polygon_iou(boxes_to_corners(first), boxes_to_corners(second))


def test_a_quarter_turn_of_the_axes_gives_the_same_box():
    torch.manual_seed(0)
    raw, cells, angles = torch.randn(50, OUTPUTS).double(), torch.tensor([0, 0, 8]), torch.rand(50).double() * math.pi
    torch.testing.assert_close(decode_sides(raw, cells, angles), decode_sides(raw, cells, angles + math.pi / 2).flip(1))


def test_the_overlap_is_the_polygon_iou_at_the_true_angle():
    torch.manual_seed(0)
    raw, cells = torch.randn(100, OUTPUTS) * 0.5, torch.tensor([20.0, 28, 8])
    truth = torch.rand(100, 5) * torch.tensor([9, 9, 40, 20, 3]) + torch.tensor([16, 24, 20, 10, -1.5])
    found = torch.column_stack([cells[:2] + raw[:, :2] * 8, decode_sides(raw, cells, truth[:, 4]), truth[:, 4]])
    np.testing.assert_allclose(overlap(raw, cells, truth), iou(found, truth).diagonal(), atol=1e-4)


def test_every_box_gets_a_cell_and_no_cell_gets_two():
    maps = blank_maps()
    boxes = [[1, 1, 3, 2, 0], [95, 96, 9, 4, 1], [48, 48, 90, 3, 0.7], [50, 50, 30, 20, 0], [52, 50, 6, 4, 0]]
    targets = nn.functional.pad(torch.tensor(boxes), (2, 0))
    cells, nearby = cell_grid(maps, STRIDES), nearby_cells(targets, [each.shape[1:3] for each in maps], STRIDES)
    slots, quality = assign(torch.zeros(1, len(cells), 1), torch.zeros(1, len(cells), OUTPUTS), cells, targets, nearby)
    assert (quality.amax(1) > 0).all()
    assert slots[quality > 0].unique().numel() == (quality > 0).sum()


@pytest.mark.parametrize("box", [(40, 40, 45), (60, 20, 89), (60, 20, -89), (30, 28, -20), (12, 5, 30)])
def test_the_head_learns_a_box_with_its_angle(box):
    torch.manual_seed(0)
    head, maps = FreeHead([16] * 3, STRIDES, 2), [nn.Parameter(torch.randn_like(each)) for each in blank_maps()]
    truth = torch.tensor([[0, 1, 45, 50, box[0], box[1], math.radians(box[2])]])
    optimizer = torch.optim.Adam([{"params": head.parameters(), "lr": 0.01}, {"params": maps, "lr": 0.1}])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for _ in range(100):
        optimizer.zero_grad()
        head.loss(maps, truth, OPTIONS).sum().backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        (found,), dense = head(maps, 0.3), head.decode_all(maps)[0]
    best = found[found[:, 5].argmax()]
    assert best[6] == 1
    assert iou(best[None, :5], truth[:, 2:]) > 0.9
    torch.testing.assert_close(dense[dense[:, 6] > 0.3][:, [0, 1, 2, 3, 4, 6]], found[:, :6])


@pytest.mark.parametrize("objects", [0, 3])
def test_the_loss_reads_no_value_on_the_device_and_reaches_every_parameter(objects):
    head = FreeHead([16] * 3, STRIDES, 2).to("meta")
    targets = torch.tensor([0, 1, 45, 50, 30, 10, 0.0]).expand(objects, -1)
    head.loss(blank_maps(device="meta"), targets, OPTIONS).sum().backward()
    assert all(parameter.grad is not None for parameter in head.parameters())


@pytest.mark.parametrize("shape", [(2, 24, 100), (1, 60, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.logspace(0, -1, shape[2])
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.25
    torch.testing.assert_close(core, values.diag_embed(), atol=0.01, rtol=0)


def test_orthogonalising_is_bounded_at_low_rank():
    torch.manual_seed(0)
    matrices = torch.randn(8, 256, 1) @ torch.randn(8, 1, 2304) * torch.tensor([0, *[1] * 7]).view(8, 1, 1)
    assert torch.linalg.matrix_norm(orthogonalise(matrices), 2).max() < 1.3


def test_muon_steps_as_pytorchs_own_does():
    torch.manual_seed(0)
    ours, theirs = (nn.Parameter(torch.zeros(16, 48)) for _ in range(2))
    optimizers = (
        Muon([{"params": [ours], "orthogonal": True}], 0.01, betas=(0.9, 0.99), weight_decay=0.1),
        torch.optim.Muon([theirs], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(4, 16, 48):
        for parameter, optimizer in zip((ours, theirs), optimizers, strict=True):
            parameter.grad = gradient.clone()
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # theirs is in bf16
