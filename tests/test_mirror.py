from dataclasses import replace

import pytest
import torch
from torch import nn
from ultralytics.nn.modules import Conv

from remotedet.engine.checkpoint import Checkpoint, save_checkpoint
from remotedet.engine.training_run import new_run
from remotedet.nn.builder import build_detector
from remotedet.nn.mirror import MirroredConv2d, pair_filters, spell_out
from remotedet.nn.model_file import read_model_file


def test_a_mirrored_image_gives_mirrored_maps_with_each_pair_swapped():
    torch.manual_seed(0)
    network = nn.Sequential(Conv(3, 8, 3), Conv(8, 6, 1), Conv(6, 4, 5)).eval()
    weights = sum(block.conv.weight.numel() for block in network)
    pair_filters(network)
    assert sum(block.conv.weight.numel() for block in network) == weights // 2
    image = torch.rand(1, 3, 9, 12)
    maps = network(image)
    assert not torch.allclose(maps, maps[:, [1, 0, 3, 2]], atol=1e-4)
    torch.testing.assert_close(network(image.flip(3)).flip(3)[:, [1, 0, 3, 2]], maps)
    assert all(type(spell_out(block.conv)) is nn.Conv2d for block in network)
    torch.testing.assert_close(network(image), maps)


@pytest.mark.parametrize("stored", [False, True])
def test_pretrained_weights_settle_whether_filters_are_paired(tiny_run, tmp_path, stored):
    model = read_model_file("cfm-lite.yaml")
    source = build_detector(replace(model.architecture("n", ("rgb", "tir"), "cfm", ("car", "truck")), mirror=stored))
    save_checkpoint(Checkpoint(source.architecture, source.state_dict(), 0, (64, 64), {}), tmp_path / "start.pt")
    other = replace(model, content=model.content | {"mirror": not stored})
    started = new_run(other, tiny_run | {"pretrained": tmp_path / "start.pt", "seed": 1}, "other.yaml").learner.model
    assert started.architecture.mirror == stored
    torch.testing.assert_close(started.state_dict(), source.state_dict(), check_stride=False)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_gradient_has_the_strides_that_distributed_training_expects(channels):
    conv = MirroredConv2d(channels, 8, 3, bias=False).to(memory_format=torch.channels_last)
    conv(torch.rand(2, channels, 8, 8)).sum().backward()
    assert conv.weight.grad.stride() == conv.weight.stride()
