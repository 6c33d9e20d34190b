import torch
from torch import nn
from ultralytics.nn.modules import Conv

from remotedet.nn.mirror import pair_filters, spell_out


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
