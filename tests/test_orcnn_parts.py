"""Oriented R-CNN's coders, RoI alignment, matching and selection, against torchvision, OpenCV and plain loops."""

import math

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_convert, box_iou, roi_align

from remotedet.geometry import boxes_to_corners, corners_to_boxes, polygon_iou
from remotedet.geometry.anchors import BACKGROUND, IGNORED, match_anchors
from remotedet.nn.heads.orcnn_coders import decode_midpoints, decode_refinements, encode_midpoints, encode_refinements
from remotedet.nn.heads.orcnn_sampling import sample_regions
from remotedet.ops.roi_align import rotated_roi_align
from remotedet.ops.selection import ABSENT, best_logits, best_survivors


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def random_boxes(count=600):
    """Sides from 8 to 200 in either order, at any angle. Some are squares, and some lie on an axis or a diagonal."""
    boxes = torch.cat([1000 * torch.rand(count, 2), 8 * 25 ** torch.rand(count, 2), 14 * torch.rand(count, 1) - 7], 1)
    boxes[::3, 4] = torch.randint(-8, 9, (len(boxes[::3]),)) * (math.pi / 4)
    boxes[::5, 3] = boxes[::5, 2]
    return boxes


def assert_same_rectangles(found, expected):
    assert polygon_iou(boxes_to_corners(found), boxes_to_corners(expected)).diagonal().min() > 0.999


def as_corners(bounds):
    return box_convert(bounds, "cxcywh", "xyxy")


def test_midpoint_codes_round_trip():
    boxes, anchors = random_boxes(), random_boxes()[:, :4]
    codes = encode_midpoints(boxes, anchors)
    decoded = decode_midpoints(codes, anchors)
    assert_same_rectangles(decoded, boxes)
    assert codes[:, 4:].abs().max() <= 1 + 1e-6
    assert (decoded[:, 2] >= decoded[:, 3] - 1e-4).all()


def test_midpoint_offsets_are_those_of_the_top_and_the_right_corner():
    box = torch.from_numpy(corners_to_boxes([[[14, 20], [22, 26], [19, 30], [11, 24]]]))  # bounds 11 x 10 at (16.5, 25)
    expected = [0.15, -0.25, math.log(1.1), math.log(0.5), -2.5 / 5.5, 1 / 5]
    assert encode_midpoints(box, torch.tensor([[15.0, 30, 10, 20]]))[0].tolist() == pytest.approx(expected)


def test_a_parallelogram_becomes_the_rectangle_of_its_longer_diagonal():
    anchors, offsets = random_boxes()[:, :4], 1.6 * torch.rand(600, 2) - 0.8
    half = anchors[:, 2:] / 2
    top, right = (
        half * torch.stack(pair, 1) for pair in [(offsets[:, 0], -torch.ones(600)), (torch.ones(600), offsets[:, 1])]
    )
    corners = torch.stack([top, right, -top, -right], 1)
    lengths = corners.norm(dim=2, keepdim=True)
    expected = corners_to_boxes(anchors[:, None, :2] + corners * lengths.amax(1, keepdim=True) / lengths)
    assert_same_rectangles(decode_midpoints(torch.cat([torch.zeros(600, 4), offsets], 1), anchors), expected)


def test_refinements_round_trip_by_the_shortest_turn():
    boxes, proposals = random_boxes(), random_boxes()
    decoded = decode_refinements(encode_refinements(boxes, proposals), proposals)
    assert_same_rectangles(decoded, boxes)
    assert (decoded[:, 4] - proposals[:, 4]).abs().max() <= math.pi / 4 + 1e-5


def test_a_refinement_is_written_in_the_proposals_frame():
    proposal, box = torch.tensor([[50, 50, 40, 10, math.pi / 2], [51, 58, 10, 80, 0.05]])
    assert encode_refinements(box, proposal).tolist() == pytest.approx([2, -1, math.log(2) / 0.2, 0, 0.5], abs=1e-4)


def test_wild_codes_give_finite_boxes_with_an_area():
    codes, boxes = 1e4 * torch.randn(600, 6), random_boxes()
    for decoded in (decode_midpoints(codes, boxes[:, :4]), decode_refinements(codes[:, :5], boxes)):
        assert decoded.isfinite().all()
        assert (decoded[:, 2:4] > 0).all()


@pytest.mark.parametrize(("size", "samples"), [(7, 2), (3, 1), (1, 3)])
def test_upright_regions_match_torchvision_on_each_level_and_past_the_edges(size, samples):
    strides, count = (4, 8), 80
    maps = [torch.randn(3, 48 // stride, 64 // stride, 5, requires_grad=True) for stride in strides]
    boxes = torch.rand(count, 5) * torch.tensor([90, 70, 60, 60, 0]) + torch.tensor([-13, -11, 1, 1, 0])
    images, levels = torch.randint(3, (count,)), torch.randint(2, (count,))
    found = rotated_roi_align(maps, strides, boxes, images, levels, size, samples)
    regions = torch.column_stack([images, as_corners(boxes[:, :4])])
    fine, coarse = (
        roi_align(features.permute(0, 3, 1, 2), regions, size, 1 / stride, samples, aligned=True).permute(0, 2, 3, 1)
        for features, stride in zip(maps, strides, strict=True)
    )
    expected, weights = torch.where(levels.view(-1, 1, 1, 1) == 0, fine, coarse), torch.randn_like(found)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(each, maps, weights) for each in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("degrees", [90, -90, 180, 17, -40, 123])
def test_a_turned_region_matches_an_upright_one_on_the_image_turned_back(degrees):
    image = cv2.resize(
        np.random.default_rng(0).random((8, 8, 3), np.float32), (128, 128), interpolation=cv2.INTER_CUBIC
    )
    box = torch.tensor([[60.0, 70, 56, 28, math.radians(degrees)]])
    # OpenCV turns anticlockwise, and counts from the first pixel's centre.
    turned = cv2.warpAffine(image, cv2.getRotationMatrix2D((59.5, 69.5), degrees, 1), (128, 128))
    expected = roi_align(torch.from_numpy(turned).permute(2, 0, 1)[None], [as_corners(box[:, :4])], 7, 1, 2, True)
    found = rotated_roi_align([torch.from_numpy(image)[None]], [1], box, torch.tensor([0]), torch.tensor([0]))
    torch.testing.assert_close(found.permute(0, 3, 1, 2), expected, rtol=0, atol=5e-3 if degrees % 90 else 1e-4)


def test_anchors_are_matched_as_by_the_whole_matrix_of_overlaps():
    levels, shapes = np.array([[24, 32, 4], [12, 16, 8]]), np.array([[5.7, 2.8], [4, 4], [2.8, 5.7]])
    anchors = [
        [(column + 0.5) * stride, (row + 0.5) * stride, *shape * stride]
        for height, width, stride in levels
        for row, column in np.ndindex(height, width)
        for shape in shapes
    ]
    bounds = torch.rand(12, 4, dtype=torch.float64) * torch.tensor([128, 96, 30, 30]) + torch.tensor([0, 0, 11, 11])
    ious = box_iou(as_corners(bounds), as_corners(torch.tensor(anchors)))
    best, owner = ious.max(0)
    claims = ious * (ious > ious.amax(1, keepdim=True) - 1e-6)
    expected = torch.where(best >= 0.7, owner, torch.where(best < 0.3, BACKGROUND, IGNORED))
    expected = torch.where(claims.any(0), claims.argmax(0), expected)
    assert match_anchors(bounds.numpy(), levels, shapes, 0.3, 0.7).tolist() == expected.tolist()


def test_a_box_too_small_for_any_anchor_keeps_the_nearest():
    owners = match_anchors(np.array([[23.0, 13, 3, 3]]), np.array([[8, 10, 4]]), np.array([[8.0, 8]]), 0.3, 0.7)
    assert np.argwhere(owners.reshape(8, 10) != BACKGROUND).tolist() == [[3, 5]]


def test_regions_are_sampled_by_their_overlap_with_the_objects():
    truths = torch.tensor([[50, 50, 40, 10, 0.5], [200, 50, 40, 10, 0]])
    near, crossing = truths[1] + torch.tensor([5, 0, 0, 0, 0]), truths[0] + torch.tensor([0, 0, 0, 0, 1.5])
    proposals, random = torch.cat([near.expand(3, 5), crossing.expand(90, 5)]), np.random.default_rng(0)
    regions, owners = sample_regions(proposals, truths, 64, random)
    assert sorted(owners.tolist()) == [0, 1, 1, 1, 1]
    assert ((regions[:5] - truths[owners]).abs().sum(1) <= 5).all()
    assert torch.equal(regions[5:], crossing.expand(59, 5))
    assert list(map(len, sample_regions(proposals, truths, 8, random))) == [8, 2]


@pytest.mark.parametrize("count", [1, 40, 500])
def test_the_best_logits_come_in_a_stable_order(count):
    logits = torch.randint(-5, 6, (3, 200)) * 2.5
    grades, indices = best_logits(logits + 1e-5 * torch.randn(3, 200), count)
    assert torch.equal(indices[:, :200], logits.argsort(dim=1, descending=True, stable=True)[:, :count])
    assert (grades > ABSENT).sum(1).tolist() == [min(count, 200)] * 3


@pytest.mark.parametrize("count", [20, 200])
def test_survivors_match_torchvisions_nms(count):
    bounds = torch.rand(2, 200, 4) * torch.tensor([40, 40, 20, 20]) + 15
    grades = torch.randperm(400).float().view(2, 2, 100).sort(descending=True).values.flatten(1)
    grades[:, 190:] = ABSENT
    chosen, filled = best_survivors(bounds.chunk(2, 1), grades.chunk(2, 1), 0.5, count)
    for image in range(2):
        expected = batched_nms(as_corners(bounds[image, :190]), grades[image, :190], torch.arange(190) // 100, 0.5)
        assert torch.equal(chosen[image, filled[image]], expected[:count])
