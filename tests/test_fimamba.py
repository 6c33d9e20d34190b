import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from test_structure_scan import slow_scan

from remotedet import UserError
from remotedet.nn.builder import build_detector
from remotedet.nn.fimamba import BlockOptions, FIMambaNet, FIStage
from remotedet.nn.fimamba.mcsa import MCSA
from remotedet.nn.fimamba.msa_mamba import MSAMamba
from remotedet.nn.fimamba.stage import FIBlock
from remotedet.nn.folding import fold_for_inference
from remotedet.nn.model_file import read_model_file
from remotedet.yaml_file import find_yaml

FILES = ["fimamba.yaml", "fimamba-cfm.yaml"]


# The paper's equations, on (B, C, H, W) maps in float64. They read a module's weights and never call it.
def pointwise(x, layer):
    return F.conv2d(x, layer.weight[..., None, None], layer.bias)


def depthwise(x, layer, kernel, stride=1):
    assert layer.weight.shape[2:] == (kernel, kernel)
    return F.conv2d(x, layer.weight, layer.bias, stride, kernel // 2, groups=x.shape[1])


def dense(x, block, kernel, stride=1):
    x = F.conv2d(x, block.conv.weight, None, stride, kernel // 2)
    return F.silu(F.batch_norm(x, None, None, block.bn.weight, block.bn.bias, True, eps=block.bn.eps))


def layer_norm(x, norm):
    normed = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + norm.eps).sqrt()
    return normed * norm.weight[:, None, None] + norm.bias[:, None, None]


def slow_ssm(x, ssm):
    u = x.permute(0, 2, 3, 1)
    selected = torch.stack([u @ weight.T for weight in ssm.select.weight.chunk(len(ssm.skip))], 3)
    taps = ssm.tap_logits.exp() / ssm.tap_logits.exp().sum(1, keepdim=True)
    y = slow_scan(u, selected, torch.cat([ssm.step_weight, ssm.step_bias], 1), -ssm.log_decay.exp(), taps)
    return (y + sum(D * u for D in ssm.skip)).permute(0, 3, 1, 2)


def slow_msa_mamba(x, m):
    scales = [depthwise(dense(x, m.local.block, 3), *each) for each in zip(m.scales, (5, 7, 9, 11), strict=True)]
    multi = pointwise(torch.cat(scales, 1), m.mix)
    z = layer_norm(multi, m.norm)
    x1 = layer_norm(slow_ssm(F.silu(depthwise(pointwise(z, m.embed[0]), m.embed[1], 3)), m.ssm), m.ssm_norm)
    x2 = F.silu(depthwise(pointwise(z, m.gate[0]), m.gate[1], 3))
    return pointwise(x1 * x2, m.project) + multi


def slow_mcsa(x, m):
    total = x
    for path, (kernel, stride) in zip(m.paths, [(3, 1), (5, 2), (7, 4), (9, 8)], strict=False):
        z = depthwise(dense(x, m.embed.block, 1), path, kernel, stride)
        projected = (part.chunk(m.heads, 1) for part in pointwise(z, m.projections).flatten(2).chunk(3, 1))
        heads = [(q @ k.mT / q.shape[2]).softmax(2) @ v for q, k, v in zip(*projected, strict=True)]
        total = total + F.interpolate(torch.cat(heads, 1).reshape(z.shape), x.shape[2:], mode="bilinear")
    return total.sigmoid()


def slow_block(x, m, options):
    features = slow_msa_mamba(x, m.msa_mamba) if options.msa_mamba else x
    gated = features * slow_mcsa(x, m.mcsa) if options.mcsa else 0
    return x + pointwise(gated + features, m.project)


def slow_stage(x, m, options):
    first, second = dense(dense(x, m.entry[0], 3, 2), m.entry[1], 3).chunk(2, 1)
    expanded = pointwise(layer_norm(first, m.ffn[0]), m.ffn[1])
    assert expanded.shape[1] == 4 * first.shape[1]
    for block in m.blocks:
        second = slow_block(second, block, options)
    return dense(torch.cat([pointwise(expanded * expanded.sigmoid(), m.ffn[3]), second], 1), m.merge, 1)


@torch.no_grad()
def assert_follows(module, equations, *options, size=(7, 6)):
    for parameter in module.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    x = torch.randn(2, 8, *size)
    found = module(x) if isinstance(module, FIStage) else module(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    expected = equations(x.double(), copy.deepcopy(module).double(), *options)
    torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("directions", "states", "expansion"), [(8, 16, 2), (4, 1, 1), (2, 3, 3)])
def test_msa_mamba_follows_the_equations(directions, states, expansion):
    assert_follows(MSAMamba(8, (5, 7, 9, 11), directions, states, expansion), slow_msa_mamba)


@pytest.mark.parametrize("downsampled", range(4))
def test_mcsa_follows_the_equations(downsampled):
    module = MCSA(8, downsampled, 2)
    assert len(module.paths) == downsampled + 1
    assert_follows(module, slow_mcsa, size=(11, 17))


@pytest.mark.parametrize("alone", [{}, {"mcsa": False}, {"msa_mamba": False}])
def test_a_block_follows_the_equations(alone):
    options = BlockOptions(states=2, **alone)
    assert_follows(FIBlock(8, options), slow_block, options)


def test_a_stage_follows_the_equations():
    options = BlockOptions(states=2, directions=2)
    assert_follows(FIStage(8, 16, 2, options), slow_stage, options, size=(9, 13))


def test_attention_does_not_sharpen_on_a_larger_image():
    module, z = MCSA(8, 2, 2), 3 * torch.randn(1, 4, 5, 8)
    torch.testing.assert_close(module.attend(z.repeat(1, 6, 6, 1))[:, :4, :5], module.attend(z))


def edited(tmp_path, old, new, name="fimamba.yaml"):
    text = find_yaml(name, "remotedet.model_yaml").read_text()
    assert text.count(old) == 1
    (tmp_path / name).write_text(text.replace(old, new))
    return read_model_file(tmp_path / name)


def build(model_file, scale, modalities=("rgb",)):
    return build_detector(model_file.architecture(scale, modalities, "cfm", ["car"]))


@pytest.mark.parametrize(
    ("option", "shipped", "millions"),
    [
        (
            "kernels",
            [5, 7, 9, 11],
            {(1, 1, 3, 3): 25.81, (5, 7, 9, 11): 26.44, (5, 9, 13, 17): 27.14, (9, 13, 15, 17): 27.62},
        ),
        ("directions", 8, {2: 24.72, 4: 25.29, 8: 26.44}),
    ],
)
def test_tables_4_and_5_differ_as_in_the_paper(option, shipped, millions, tmp_path):
    rows = []
    for value, published in millions.items():
        value = list(value) if isinstance(value, tuple) else value
        network = build(edited(tmp_path, f"{option}: {shipped}", f"{option}: {value}"), "s")
        rows.append((sum(parameter.numel() for parameter in network.parameters()) / 1e6, published))
    for (ours, theirs), (our_next, their_next) in itertools.combinations(rows, 2):
        assert our_next - ours == pytest.approx(their_next - theirs, rel=0.05)


def test_the_plain_module_is_the_backbone_of_scale_s():
    plain, rows = FIMambaNet().eval(), build(read_model_file("fimamba.yaml"), None).backbone.eval()
    plain.load_state_dict(dict(zip(plain.state_dict(), rows.state_dict().values(), strict=True)))
    with torch.no_grad():
        maps = plain(x := torch.rand(1, 3, 33, 70))
        for row in rows:
            (x,) = row([x])
    assert [tuple(each.shape[1:]) for each in maps] == [(32, 9, 18), (64, 5, 9), (128, 3, 5), (256, 2, 3)]
    torch.testing.assert_close(maps[-1], x)


def test_bf16_trains_and_predicts():
    network, images = build(read_model_file("fimamba-cfm.yaml"), "n", ("rgb", "tir")), torch.rand(2, 4, 64, 96)
    with torch.autocast("cpu", torch.bfloat16):
        sum(features.square().mean() for features in network(images)).backward()
        found = fold_for_inference(network, torch.device("cpu"), bf16=True)(images)
    assert all(parameter.grad.isfinite().all() for parameter in network.backbone.parameters())
    torch.testing.assert_close(found, network.eval()(images), rtol=0.05, atol=0.02)


@pytest.mark.parametrize("name", FILES)
def test_values_follow_the_scale(name):
    model_file = read_model_file(name)
    for scale, states in (("n", 1), ("s", 16)):
        rows = model_file.architecture(scale, ("rgb",), "cfm", ["car"]).backbone
        assert [args[-1]["states"] for _, _, module, args in rows if module == "FIStage"] == [states] * 4
    paper = {"optimizer": "AdamW", "lr0": 0.0002, "cos_lr": True, "weight_decay": 0.05}
    assert paper.items() <= model_file.recipe.items()
    assert model_file.recipe_at("n")["lr0"] > paper["lr0"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("directions: 8", "directions: 3", r"directions must be one of \(2, 4, 8\)"),
        ("directions: 8", "direction: 8", "Did you mean 'directions'"),
        ("kernels: [5, 7, 9, 11]", "kernels: [5, 6]", "odd sizes"),
        ("kernels: [5, 7, 9, 11]", "kernels: 5", "must list"),
        ("heads: 2", "heads: 3", "3 heads do not divide 16"),
        ("states: {n: 1, s: 16}", "states: 1.5", "states must be from 1 to 256"),
        ("states: {n: 1, s: 16}", "states: {s: 16}", "no value for scale 'n'"),
    ],
)
def test_a_bad_option_is_named(old, new, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        build(edited(tmp_path, old, new), "n")
