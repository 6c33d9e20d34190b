import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from remotedet import UserError
from remotedet.nn.builder import build_detector, check_runs
from remotedet.nn.folding import fold_for_inference
from remotedet.nn.fusion import CFM
from remotedet.nn.heads.anchor_loss import assign_slots
from remotedet.nn.heads.csl import bin_offsets, decode_angles, encode_angles, harmonic_emphasis
from remotedet.nn.model_file import read_model_file
from remotedet.options import TrainOptions

BOTH = ("rgb", "tir")


def architecture(name="cfm.yaml", scale="n", modalities=BOTH, fusion="cfm"):
    return read_model_file(name).architecture(scale, modalities, fusion, list("abcde"))


def build(**choices):
    torch.manual_seed(0)
    return build_detector(architecture(**choices))


def build_shipped(name, **choices):
    """ResNet-18 stands in for ResNet-50, at a fifth of the cost."""
    if name != "resnet50-orcnn.yaml":
        return build(name=name, **choices)
    torch.manual_seed(0)
    whole = architecture(name, **choices | {"scale": "s"})
    backbone = [[*row[:3], ["resnet18", row[3][1]]] if row[2] == "Timm" else row for row in whole.backbone]
    network = build_detector(replace(whole, backbone=backbone, head=[[*whole.head[0][:3], [{"width": 32}]]]))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)  # timm starts each branch at zero, which holds back its first gradient
    return network


def test_the_default_scale_has_the_papers_size():
    assert 18e6 <= sum(parameter.numel() for parameter in build(scale=None).parameters()) <= 19.5e6


@pytest.mark.parametrize(
    ("scale", "modalities", "fusion"),
    [
        *[("n", BOTH, fusion) for fusion in ("cfm", "biscan", "add")],
        *[("n", (modality,), "cfm") for modality in BOTH],
        ("s", BOTH, "cfm"),
    ],
)
def test_each_input_matters_and_every_parameter_learns(shipped, scale, modalities, fusion):
    if "orcnn" in shipped and (fusion != "cfm" or scale != "n"):
        pytest.skip("the other models cover these backbones and kinds of fusion")
    network = build_shipped(shipped, scale=scale, modalities=modalities, fusion=fusion)
    images = torch.rand(2, 3 * ("rgb" in modalities) + ("tir" in modalities), 64, 96, requires_grad=True)
    targets = torch.tensor([[0, 1, 30, 30, 24, 12, 0.3], [1, 2, 50, 30, 90, 45, -1.0], [0, 0, 48, 32, 150, 120, 1]])
    network.head.loss(network(images), targets, TrainOptions()).sum().backward()
    assert (images.grad.abs().amax((0, 2, 3)) > 0).all()
    assert [name for name, value in network.named_parameters() if value.grad is None or not value.grad.any()] == []


def test_streams_have_their_own_weights():
    row = build().backbone[1]
    assert not torch.equal(row["rgb"].conv.weight, row["tir"].conv.weight)


@pytest.mark.parametrize("directions", [2, 4])
def test_fusion_follows_the_papers_equations(directions):
    torch.manual_seed(0)
    channels, height, width, states = 32, 3, 5, 4
    block = CFM(channels, BOTH, directions, states)
    for parameter in block.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    streams = [torch.randn(1, channels, height, width) for _ in BOTH]
    ours = block(streams)

    block, maps = block.double(), [x[0].permute(1, 2, 0).double() for x in streams]
    scan, branches = block.scan, list(block.branches.values())
    embedded = [b.depthwise(b.project_in(x).permute(2, 0, 1)) for b, x in zip(branches, maps, strict=True)]
    summed = sum(map(F.silu, embedded)).permute(1, 2, 0)
    by_rows = [(y, x) for y in range(height) for x in range(width)]
    by_columns = [(y, x) for x in range(width) for y in range(height)]
    fused = torch.zeros_like(summed)
    for k, route in enumerate([by_rows, by_rows[::-1], by_columns, by_columns[::-1]][:directions]):
        state = 0
        for pixel in route:
            u = summed[pixel]
            step, B, C = (scan.select.weight.chunk(directions)[k] @ u).split([2, states, states])
            delta = F.softplus(step @ scan.step_weight[k] + scan.step_bias[k, 0])[:, None]
            state = torch.exp(-delta * scan.log_decay[k].exp()) * state + delta * B * u[:, None]
            fused[pixel] += state @ C + scan.skip[k] * u
    for branch, x, result in zip(branches, maps, ours, strict=True):
        mixed = x + branch.project_out(fused)
        torch.testing.assert_close(result[0].permute(1, 2, 0).double(), mixed + branch.ffn(mixed), rtol=1e-4, atol=1e-4)


def test_folding_keeps_the_outputs():
    network, images = build(), torch.rand(2, 4, 64, 96)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(images)
    folded = fold_for_inference(network, torch.device("cpu"), bf16=False)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    with torch.inference_mode():
        torch.testing.assert_close(folded(images), network.eval()(images), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("level", [0.0, 1.0])
@pytest.mark.parametrize("bf16", [False, True])
def test_blank_pairs_without_objects_give_finite_gradients(shipped, level, bf16):
    network = build_shipped(shipped)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        maps = network(torch.full((2, 4, 64, 64), level))
    network.head.loss(maps, torch.zeros(0, 7), TrainOptions()).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_angle_labels_overlap_across_the_wrap():
    plus, minus = encode_angles(torch.tensor([89.0, -89.0]).deg2rad(), 180, sigma=2, radius=90)
    assert (plus.argmax(), minus.argmax()) == (179, 1)
    assert plus[1].item() == pytest.approx(math.exp(-0.5), abs=1e-4)
    assert minus[179].item() == pytest.approx(math.exp(-0.5), abs=1e-4)
    assert encode_angles(torch.zeros(1), 180, sigma=2, radius=2.5).count_nonzero() == 5


def test_angles_decode_finer_than_a_bin():
    degrees = torch.linspace(-90, 90, 1001)
    decoded = decode_angles(
        torch.logit(0.9 * encode_angles(degrees.deg2rad(), 180, 2, 90), eps=1e-9), bin_offsets(180)
    ).rad2deg()
    assert ((decoded - degrees + 90) % 180 - 90).abs().max() < 0.1


def test_a_square_decodes_to_one_of_its_two_peaks():
    peaks = encode_angles(torch.tensor([20.0, -70.0]).deg2rad(), 180, 5, 90)
    logits = torch.logit(0.41 * peaks[0] + 0.4 * peaks[1], eps=1e-9)
    assert decode_angles(logits, bin_offsets(180)).rad2deg().item() == pytest.approx(20, abs=0.01)


def test_harmonic_emphasis_loses_no_bin():
    assert torch.linalg.svdvals(harmonic_emphasis(180)).min() >= 1


def test_a_box_is_assigned_to_its_cell_and_the_two_nearest():
    targets = torch.tensor([[1, 0, 17.0, 30.0, 20, 10, 0], [0, 0, 1.0, 1.0, 20, 10, 0]])
    chosen, slots = assign_slots(targets, torch.tensor([[False, True], [True, False]]), stride=8, height=6, width=5)
    found = {(int(t), *map(int, torch.unravel_index(s, (2, 6, 5, 2)))) for t, s in zip(chosen, slots, strict=True)}
    assert found == {(0, 1, 3, 2, 1), (0, 1, 3, 1, 1), (0, 1, 4, 2, 1), (1, 0, 0, 0, 0)}


def test_anchors_are_fitted_to_the_boxes():
    head = build().head
    sizes = torch.tensor([[10.0 * 1.5**i, 4.0 * 1.5**i] for i in range(9)])
    head.fit(sizes.repeat(20, 1))
    torch.testing.assert_close(torch.cat([level.anchors for level in head.levels]), sizes)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([-1, 1, "Cnov", [64]], "Did you mean 'Conv'"),
        ([-1, 1, "__import__('os').mkdir('ran')", []], "no module"),
        ([7, 1, "Conv", [64]], "not an earlier row"),
        ([-1, 10**9, "C3", [64]], "limits"),
        ([-1, 1, "Conv", ["wide"]], "Row 1"),
        ("Conv", "Row 1"),
        ([-1, 1, "Conv", [128, 6, 2]], "rows of the model do not"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    good = architecture()
    with pytest.raises(UserError, match=cause):
        check_runs(build_detector(replace(good, backbone=[good.backbone[0], row, *good.backbone[2:]])))
